# Puts Python's draws into a brmsfit, checks it against brms's own likelihood, and keeps Python's fit inside it.

CHECKED_DRAWS <- 3L

is_ours <- function(x) inherits(x, "phyloformula_fit")

# Returns the shell as our kind of brmsfit, still without draws. `fit$phyloformula` holds what brms has no place for.
empty_fit <- function(request, stand_in) {
  fit <- stand_in$shell
  fit$phyloformula <- c(
    list(
      formula = request$formula, stand_in = fit$formula, data2 = request$data2, settings = request$settings,
      prior = merged_priors(request), data_sets = length(request$data),
      # R loads a namespace when it reads a reference to it, so our methods are there after readRDS().
      namespace = asNamespace("phyloformula")
    ),
    stand_in[c("is_native", "is_readable", "copies", "gaps")]
  )
  if (stand_in$is_native) {
    fit$formula <- request$formula
    fit$data2 <- c(request$formula$cov_ranef, fit$data2)
  } else {
    fit$formula <- stand_in$marked
    # brms refuses to refit a model whose backend it does not know.
    fit$backend <- "phyloformula"
  }
  fit$model <- "// This model was sampled by phyloformula. stancode() writes it in Stan, where brms can.\n"
  attr(fit$data, "data_name") <- request$data_name
  class(fit) <- c("phyloformula_fit", class(fit))
  fit
}

with_draws <- function(fit, sampled) {
  contents <- python("contents", fit = sampled)
  names <- unlist(contents$names)
  draws <- contents$draws
  colnames(draws) <- names
  columns <- brms_order(names, fit$ranef)
  fit$fit <- as_stanfit(draws, columns, contents$chains, contents, fit$phyloformula$settings)
  fit$prior <- priors_used(contents$priors, fit)
  fit$criteria <- list()
  fit$phyloformula[c("reported", "related", "has_exact_gp", "ndraws", "saved", "live")] <- list(
    unlist(contents$reported), unlist(contents$related), contents$has_exact_gp, nrow(draws), saved_bytes(sampled),
    list2env(list(fit = sampled), parent = emptyenv())
  )
  if (contents$parts > 1) {
    class(fit) <- c("phyloformula_fit", "brmsfit_multiple", "brmsfit")
    attr(fit, "nimp") <- contents$parts
  }
  check <- function(fit) {
    check_against_brms(fit, sampled, draws, columns, contents$nugget)
    fit
  }
  tryCatch(check(fit), phyloformula_absent_package = function(condition) {
    # brms leaves some densities, such as the beta-binomial, to packages that it does not install.
    fit$phyloformula$is_readable <- FALSE
    check(fit)
  })
}

# brms finds a group effect by its position, so the effects must be in its order of levels and coefficients.
brms_order <- function(names, ranef) {
  effects <- unlist(lapply(seq_len(NROW(ranef)), function(row) {
    prefix <- from_brms("combine_prefix")(ranef[row, ])
    levels <- gsub("[ \t\r\n]", ".", attr(ranef, "levels")[[ranef$group[row]]])
    sprintf("r_%s%s%s[%s,%s]", ranef$group[row], if (nzchar(prefix)) "__" else "", prefix, levels, ranef$coef[row])
  }))
  positions <- match(effects, names)
  if (anyNA(positions) || anyDuplicated(positions)) {
    mismatch("brms expects the effect ", effects[is.na(positions) | duplicated(positions)][1], ", which it lacks")
  }
  replace(seq_along(names), sort(positions), positions)
}

mismatch <- function(...) {
  refuse(
    "phyloformula and brms do not read this model alike: ", ..., ". No fit is returned. ",
    "Fit it with brms::brm(), and please report the call."
  )
}

# Returns a stanfit without a compiled model, like the one that brms makes of CmdStan's output.
as_stanfit <- function(draws, columns, chains, contents = list(), settings = list()) {
  count <- nrow(draws) %/% chains
  statistics <- contents$statistics
  names <- c(colnames(draws)[columns], intersect("lp__", names(statistics)))
  control <- list(adapt_delta = contents$adapt_delta %||% 0.8, max_treedepth = settings$control$max_treedepth %||% 10)
  samples <- lapply(seq_len(chains), function(chain) {
    rows <- (chain - 1) * count + seq_len(count)
    own <- lapply(statistics, function(values) values[chain, ])
    values <- c(lapply(columns, function(column) draws[rows, column]), own[names(own) == "lp__"])
    structure(
      stats::setNames(values, names),
      sampler_params = own[names(own) != "lp__"], adaptation_info = "",
      args = list(sampler_t = "NUTS(diag_e)", chain_id = chain, control = control),
      elapsed_time = c(warmup = 0, sample = (contents$seconds %||% 0) / chains),
      mean_pars = vapply(values[seq_along(columns)], sum, 0, USE.NAMES = FALSE) / count,
      mean_lp__ = mean(own$lp__ %||% 0)
    )
  })
  stems <- sub("\\[.*", "", names)
  dims <- lapply(split(names, factor(stems, unique(stems))), variable_dims)
  thin <- settings$thin %||% 1
  warmup <- settings$warmup %||% ((settings$iter %||% 0) %/% 2)
  run <- list(iter = settings$iter %||% count, thin = thin, warmup = warmup)
  sim <- c(run, list(
    samples = samples, chains = chains, n_save = rep(count, chains), warmup2 = rep(0, chains),
    permutation = rep(list(seq_len(count)), chains), pars_oi = names(dims), dims_oi = dims, fnames_oi = names,
    n_flatnames = length(names)
  ))
  arguments <- lapply(seq_len(chains), function(chain) {
    sampler <- list(method = "sampling", algorithm = contents$sampler, control = control)
    c(run, sampler, list(chain_id = chain, seed = settings$seed))
  })
  rstan_class <- function(name) methods::getClass(name, where = asNamespace("rstan"))
  model <- methods::new(
    rstan_class("stanmodel"),
    model_name = "phyloformula",
    dso = methods::new(
      rstan_class("cxxdso"),
      sig = list(character()), dso_saved = FALSE, system = R.version$system, .CXXDSOMISC = new.env(parent = emptyenv())
    )
  )
  methods::new(
    rstan_class("stanfit"),
    model_name = "phyloformula", model_pars = names(dims), par_dims = dims, mode = 0L, sim = sim, inits = list(),
    stan_args = arguments, stanmodel = model, date = date(), .MISC = new.env(parent = emptyenv())
  )
}

variable_dims <- function(names) if (any(grepl("[", names, fixed = TRUE))) length(names) else integer()

# Compares brms's log-likelihood with ours at a few draws. Where brms's R functions cannot compute it, the linear
# predictors are compared instead.
check_against_brms <- function(fit, sampled, draws, columns, nugget) {
  record <- fit$phyloformula
  ours <- python("reference", fit = sampled, count = CHECKED_DRAWS, with_log_lik = record$is_readable)
  few <- cbind(draws[unlist(ours$draws), columns, drop = FALSE], do.call(cbind, lapply(ours$zgp, unlist)))
  small <- as_brms_reads(fit)
  small$fit <- as_stanfit(few, seq_len(ncol(few)), 1)
  # The coefficients that Python made for this check have one entry for each distinct point.
  small$formula <- map_formulas(small$formula, function(x) {
    if (call_name(x) == "gp" && is.null(x[["k"]])) x$gr <- TRUE
    x
  })
  responses <- if (length(ours$values) > 1) as.list(small$formula$responses) else list(NULL)
  what <- if (record$is_readable) "log-likelihood" else "linear predictor"
  compute <- if (record$is_readable) log_lik else posterior_linpred
  for (i in seq_along(responses)) {
    theirs <- tryCatch(
      suppressWarnings(compute(small, resp = responses[[i]], nug = nugget)),
      error = function(error) {
        cause <- conditionMessage(error)
        if (startsWith(cause, "Please install")) stop(errorCondition(cause, class = "phyloformula_absent_package"))
        mismatch("brms could not compute its ", what, " (", cause, ")")
      }
    )
    compare_values(ours$values[[i]], theirs, what, skips_missing = length(find_calls(record$formula, "mi")) > 0)
  }
}

compare_values <- function(ours, theirs, what, skips_missing = FALSE) {
  if (length(ours) != length(theirs)) mismatch("they use ", ncol(ours), " and ", ncol(theirs), " rows")
  ours <- as.vector(ours)
  theirs <- as.vector(theirs)
  # brms takes the log of a probability, which has lost its digits when it is tiny.
  is_log_lik <- what == "log-likelihood"
  tolerance <- 1e-5 * (1 + abs(ours)) + if (is_log_lik) pmin(0.5, 1e-14 * exp(-ours)) else 0
  agrees <- abs(ours - theirs) <= tolerance |
    (!is.finite(theirs) & (!is.finite(ours) | (is_log_lik & ours < -25))) |
    (skips_missing & is.na(theirs))
  worst <- which(!agrees | is.na(agrees) | (is.finite(theirs) & !is.finite(ours)))[1]
  if (!is.na(worst)) {
    mismatch("the ", what, " of a row is ", signif(ours[worst], 7), " here and ", signif(theirs[worst], 7), " in brms")
  }
}

# Returns a plain brmsfit of the stand-in, on which no method of ours is called.
as_brms_reads <- function(fit) {
  fit$formula <- fit$phyloformula$stand_in
  fit$phyloformula <- NULL
  class(fit) <- "brmsfit"
  fit
}

saved_bytes <- function(sampled) {
  path <- tempfile(fileext = ".pfit")
  on.exit(unlink(path))
  python("save", fit = sampled, path = path)
  readBin(path, "raw", file.size(path))
}

# Returns the fit as Python has it. After readRDS() it is loaded from the bytes that the brmsfit carries.
python_fit <- function(fit) {
  record <- fit$phyloformula
  if (is.null(record$saved)) refuse("The model does not contain posterior draws.")
  if (ndraws(fit) != record$ndraws) {
    refuse("This fit's draws were changed after sampling. To pool fits, use phyloformula::combine_models().")
  }
  if (is.null(record$live$fit) || reticulate::py_is_null_xptr(record$live$fit)) {
    # A large fit reads its effects from the file when they are needed, so the file lasts as long as the session.
    path <- tempfile(fileext = ".pfit")
    writeBin(record$saved, path)
    assign("fit", python("load", path = path), record$live)
  }
  record$live$fit
}

save_fit <- function(fit, file) {
  if (!is_ours(fit)) refuse("save_fit() needs a fit that phyloformula sampled.")
  python("save", fit = python_fit(fit), path = path.expand(file))
  invisible(file)
}
