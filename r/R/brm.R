# brm() and brm_multiple().
#
# Each makes a `request`: the validated `formula`, lists of `data` and `data2` with one entry for each data set,
# `data_name`, `prior`, `earlier_prior`, `knots`, `sample_prior`, and the sampler's `settings`.

# They decide how Stan compiles, starts, reports or stores, and leave the posterior as it is.
STAN_ARGUMENTS <- c(
  "refresh", "open_progress", "verbose", "show_messages", "show_exceptions", "save_warmup", "save_dso", "init_r",
  "output_dir", "output_basename", "sample_file", "diagnostic_file", "diagnostics", "parallel_chains", "sig_figs",
  "threads_per_chain", "chain_id", "step_size", "metric", "recompile"
)
CONTROLS <- c("adapt_delta", "max_treedepth")

brm <- function() {
  given <- given_arguments(environment(), list(...))
  fit_model(given, data_name = name_of(substitute(data)), in_brms = function(given) do_call(brms::brm, given))
}
formals(brm) <- formals(brms::brm)

brm_multiple <- function() {
  given <- given_arguments(environment(), list(...))
  fit_several(given, data_name = name_of(substitute(data)))
}
formals(brm_multiple) <- formals(brms::brm_multiple)

# Returns the arguments that the caller gave, evaluated once.
given_arguments <- function(frame, dots) {
  names <- setdiff(ls(frame), "given")
  is_given <- !vapply(names, function(name) eval(call("missing", as.name(name)), frame), NA)
  c(mget(names[is_given], frame), dots)
}

name_of <- function(expression) substr(paste(deparse(expression, nlines = 1), collapse = ""), 1, 50)

fit_several <- function(given, data_name, earlier_prior = NULL) {
  data <- given[["data"]]
  if (inherits(data, "mids")) data <- lapply(seq_len(data$m), getExportedValue("mice", "complete"), data = data)
  if (!is.list(data) || is.data.frame(data) || !length(data)) refuse("'data' must be a list of data.frames.")
  if (!is.null(given[["data2"]]) && length(given[["data2"]]) != length(data)) {
    refuse("'data2' must have the same length as 'data'.")
  }
  given$data <- data
  if (isFALSE(given[["combine"]])) {
    if (!is.null(given[["file"]])) refuse("Cannot use 'file' if 'combine' is FALSE.")
    given$combine <- NULL
    return(lapply(seq_along(data), function(i) {
      one <- replace(given, c("data", "data2"), list(data[[i]], given[["data2"]][[i]]))
      one$seed <- if (!is.null(one[["seed"]])) one[["seed"]] + i - 1
      one$recompile <- NULL
      fit_model(one, data_name, function(given) do_call(brms::brm, given), earlier_prior = earlier_prior)
    }))
  }
  given$combine <- NULL
  fit_model(given, data_name, function(given) do_call(brms::brm_multiple, given), several = TRUE, earlier_prior)
}

# `given` holds brm()'s arguments. `in_brms` fits them with brms, if we cannot.
fit_model <- function(given, data_name, in_brms, several = FALSE, earlier_prior = NULL) {
  file <- given[["file"]]
  refit <- given[["file_refit"]] %||% getOption("brms.file_refit", "never")
  refit <- match.arg(refit, c("never", "always", "on_change"))
  earlier <- if (!is.null(file) && refit != "always") from_brms("read_brmsfit")(file)
  if (!is.null(earlier) && refit == "never") return(earlier)
  if (is_ours(given[["fit"]])) {
    # As in brms, the earlier fit's model stands, and only brm_multiple() takes new data.
    kept <- given[setdiff(names(given), c("fit", "formula", "data", "family", "prior", if (!several) "data2"))]
    return(refit_model(given[["fit"]], NULL, if (several) given[["data"]], kept, data_name))
  }
  if (is.brmsfit(given[["fit"]])) return(leave_to_brms("Stan compiled the model in `fit`.", given, in_brms, data_name))

  request <- make_request(given, data_name, several, earlier_prior)
  reason <- unsupported_argument(given)
  if (is.null(reason)) {
    model <- with_shell(request)
    request$formula$cov_ranef <- used_matrices(request$formula$cov_ranef, model$shell)
    if (isTRUE(given[["empty"]]) || isTRUE(request$settings$chains == 0)) return(empty_fit(request, model))
    built <- tryCatch(python_model(request, model), phyloformula_error = identity)
    if (!inherits(built, "error")) return(sample_model(empty_fit(request, model), built, request, given, earlier))
    reason <- conditionMessage(built)
  } else {
    model <- stand_in(request$formula, request$data[[1]], request$data2[[1]])
  }
  given <- arguments_for_brms(given, request, model, reason, several)
  leave_to_brms(reason, given, in_brms, data_name)
}

# Returns the fit with its draws, or the `earlier` one from the file if that is of the same model.
sample_model <- function(fit, built, request, given, earlier) {
  fingerprint <- list(python("fingerprint", model = built$model), request$sample_prior, request$knots)
  if (identical(earlier$phyloformula$fingerprint, fingerprint)) return(earlier)
  fit$phyloformula[c("computed", "fingerprint")] <- list(built$computed, fingerprint)
  init <- given[["init"]] %||% given[["inits"]]
  if (is.list(init) || is.function(init)) message("phyloformula finds its own starting values, so `init` is not used.")
  settings <- request$settings
  settings$cores <- given[["cores"]] %||% getOption("mc.cores")
  settings$sample_prior <- request$sample_prior
  sampled <- python("sample", model = built$model, settings = settings, progress = shows_progress(given))
  fit <- with_draws(fit, sampled)
  if (!is.null(given[["save_model"]])) cat(stancode(fit), file = given[["save_model"]])
  if (is.null(given[["file"]])) return(fit)
  from_brms("write_brmsfit")(fit, given[["file"]], compress = given[["file_compress"]] %||% TRUE)
}

make_request <- function(given, data_name, several, earlier_prior) {
  if (is.null(given[["formula"]])) refuse("A model needs a formula.")
  if (is.null(given[["data"]])) refuse("Data must be specified using the 'data' argument.")
  if (!is.brmsprior(given[["prior"]] %||% empty_prior())) refuse("Argument 'prior' must be a 'brmsprior' object.")
  data <- lapply(if (several) given[["data"]] else list(given[["data"]]), as.data.frame)
  family <- given[["family"]] %||% stats::gaussian()
  formula <- from_brms("validate_formula")(
    allowing_gaps(given[["formula"]], family),
    data = data[[1]], family = family, autocor = given[["autocor"]],
    sparse = given[["sparse"]], cov_ranef = given[["cov_ranef"]]
  )
  list(
    formula = as_mgcv_reads(formula), data = unname(data), data_name = data_name,
    data2 = unname(if (several && length(given[["data2"]])) given[["data2"]] else list(given[["data2"]])),
    prior = given[["prior"]], earlier_prior = earlier_prior, knots = given[["knots"]],
    sample_prior = from_brms("validate_sample_prior")(given[["sample_prior"]] %||% "no"),
    settings = sampler_settings(given)
  )
}

# brms passes over an entry of `cov_ranef` that names no group, and fits the model without it.
used_matrices <- function(cov_ranef, shell) {
  is_used <- names(cov_ranef) %in% shell$ranef$group
  for (name in names(cov_ranef)[!is_used]) {
    warning("The model has no group '", name, "', so that matrix in `cov_ranef` is not used.", call. = FALSE)
  }
  if (any(is_used)) cov_ranef[is_used]
}

# Without `warmup`, the sampler warms up only as long as it needs to.
sampler_settings <- function(given) {
  control <- c(given[intersect(CONTROLS, names(given))], given[["control"]])
  control <- control[intersect(CONTROLS, names(control))]
  seed <- given[["seed"]] %||% NA
  Filter(length, list(
    chains = given[["chains"]] %||% 4, iter = given[["iter"]] %||% getOption("brms.iter", 2000),
    warmup = given[["warmup"]], thin = given[["thin"]] %||% 1, control = control,
    seed = if (is.na(seed)) sample.int(.Machine$integer.max, 1) else as.numeric(seed)
  ))
}
