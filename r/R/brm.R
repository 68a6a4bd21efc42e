# brm(), brm_multiple(), update() and combine_models().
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
  refit <- match.arg(given[["file_refit"]] %||% getOption("brms.file_refit", "never"), c("never", "always", "on_change"))
  earlier <- if (!is.null(file) && refit != "always") from_brms("read_brmsfit")(file)
  if (!is.null(earlier) && refit == "never") return(earlier)
  if (is_ours(given[["fit"]])) {
    # As in brms, the earlier fit's model stands, and only brm_multiple() takes new data.
    ignored <- c("fit", "formula", "data", "family", "prior", if (!several) "data2")
    return(refit_model(given[["fit"]], NULL, if (several) given[["data"]], given[setdiff(names(given), ignored)], data_name))
  }
  if (is.brmsfit(given[["fit"]])) return(leave_to_brms("`fit` is a model that Stan compiled.", given, in_brms, data_name))

  request <- make_request(given, data_name, several, earlier_prior)
  reason <- unsupported_argument(given)
  stand_in <- if (is.null(reason)) with_shell(request) else stand_in(request$formula, request$data[[1]], request$data2[[1]])
  if (is.null(reason)) {
    request$formula$cov_ranef <- used_matrices(request$formula$cov_ranef, stand_in$shell)
    if (isTRUE(given[["empty"]]) || isTRUE(request$settings$chains == 0)) return(empty_fit(request, stand_in))
    built <- tryCatch(python_model(request, stand_in), phyloformula_error = identity)
    if (inherits(built, "error")) reason <- conditionMessage(built)
  }
  if (!is.null(reason)) {
    given <- arguments_for_brms(given, request, stand_in, reason, several)
    return(leave_to_brms(reason, given, in_brms, data_name))
  }

  fit <- empty_fit(request, stand_in)
  fit$phyloformula$computed <- built$computed
  fit$phyloformula$fingerprint <- python("fingerprint", model = built$model, sample_prior = request$sample_prior)
  if (identical(earlier$phyloformula$fingerprint, fit$phyloformula$fingerprint)) return(earlier)
  if (is.list(given[["init"]] %||% given[["inits"]]) || is.function(given[["init"]] %||% given[["inits"]])) {
    message("phyloformula finds its own starting values, so `init` is not used.")
  }
  settings <- c(request$settings, list(cores = given[["cores"]] %||% getOption("mc.cores"), sample_prior = request$sample_prior))
  fit <- with_draws(fit, python("sample", model = built$model, settings = settings, progress = shows_progress(given)))
  if (!is.null(given[["save_model"]])) cat(stancode(fit), file = given[["save_model"]])
  if (is.null(file)) fit else from_brms("write_brmsfit")(fit, file, compress = given[["file_compress"]] %||% TRUE)
}

make_request <- function(given, data_name, several, earlier_prior) {
  if (is.null(given[["formula"]])) refuse("A model needs a formula.")
  if (is.null(given[["data"]])) refuse("Data must be specified using the 'data' argument.")
  if (!is.null(given[["prior"]]) && !is.brmsprior(given[["prior"]])) refuse("Argument 'prior' must be a 'brmsprior' object.")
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

# Returns why the arguments need brms, or NULL.
unsupported_argument <- function(given) {
  algorithm <- given[["algorithm"]] %||% getOption("brms.algorithm", "sampling")
  unknown <- setdiff(names(given), c(names(formals(brm)), STAN_ARGUMENTS, CONTROLS))
  prior <- given[["prior"]]
  reasons <- c(
    if (length(given[["stanvars"]]) || length(given[["stan_funs"]])) "It has Stan code or Stan data of its own.",
    if (!startsWith("sampling", algorithm)) sprintf("It asks for the algorithm '%s'.", algorithm),
    if (identical(given[["backend"]] %||% getOption("brms.backend"), "mock")) "It asks for the backend 'mock'.",
    if (isFALSE(given[["drop_unused_levels"]])) "It keeps unused factor levels.",
    if (isFALSE(given[["rename"]])) "It asks for Stan's own names of parameters.",
    if (!all(nzchar(prior$class))) "It has a prior that is raw Stan code.",
    if (any(nzchar(prior$tag))) "It has a prior with a tag.",
    if (length(unknown)) sprintf("It has the argument '%s', which only Stan knows.", unknown[1])
  )
  reasons[1]
}

# Returns the arguments with trees and pedigrees as matrices. If brms cannot fit the model either, `reason` is the error.
arguments_for_brms <- function(given, request, stand_in, reason, several) {
  if (!stand_in$is_native) refuse(reason)
  data2 <- tryCatch(lapply(request$data2, as_matrices, request$formula), phyloformula_error = function(error) refuse(reason))
  if (length(given[["data2"]])) given$data2 <- if (several) data2 else data2[[1]]
  if (!is.null(request$earlier_prior)) given$prior <- merged_priors(request)
  if (is.null(stand_in$shell)) return(given)
  # The stand-in had no covariances, so brms has not yet seen them.
  tryCatch(
    suppressMessages(suppressWarnings(
      standata(request$formula, request$data[[1]], data2 = data2[[1]], knots = request$knots)
    )),
    error = function(error) refuse(reason)
  )
  given
}

leave_to_brms <- function(reason, given, in_brms, data_name) {
  message("phyloformula cannot fit this model, so brms will. ", reason)
  fit <- in_brms(given)
  attr(fit$data, "data_name") <- data_name
  fit
}

update.phyloformula_fit <- function(object, formula., newdata = NULL, recompile = NULL, ...) {
  given <- list(...)
  if ("data" %in% names(given)) refuse("Please use argument 'newdata' to update the data.")
  data_name <- if (is.null(newdata)) attr(object$data, "data_name") else name_of(substitute(newdata))
  refit_model(object, if (!missing(formula.)) formula., newdata, given, data_name)
}

# Whatever is not `given` stays as it was, but for the seed and the file.
refit_model <- function(fit, change, newdata, given, data_name) {
  record <- fit$phyloformula
  several <- if (is.null(newdata)) isTRUE(record$data_sets > 1) else is.list(newdata) && !is.data.frame(newdata)
  if (several && is.null(newdata)) refuse("'newdata' is required when updating a 'brmsfit_multiple' object.")
  given$formula <- updated_formula(record$formula, change, given[["family"]], given[["autocor"]])
  given[c("family", "autocor")] <- NULL
  absent <- setdiff(formula_names(given$formula), c(formula_names(record$formula), names(fit$data), "."))
  absent <- setdiff(absent, c(names(given[["data2"]]), names(record$data2[[1]]), names(given$formula$pforms)))
  if (is.null(newdata) && length(absent)) {
    refuse("New variables found: ", toString(sQuote(absent, FALSE)), "\nPlease supply your data again via argument 'newdata'.")
  }
  given$data <- newdata %||% fitted_rows(fit)
  kept <- c(
    record$settings[setdiff(names(record$settings), c("seed", if (!is.null(given[["iter"]])) "warmup"))],
    list(
      data2 = if (!several) record$data2[[1]] else if (length(record$data2) > 1) record$data2 else rep(record$data2, length(newdata)),
      knots = attr(fit$data, "knots"), sample_prior = attr(fit$prior, "sample_prior")
    )
  )
  # brms's idiom is to compile with chains = 0, and then to update.
  if (isTRUE(kept$chains == 0)) kept$chains <- NULL
  given$control <- utils::modifyList(as.list(kept$control), as.list(given[["control"]]))
  given <- c(given, kept[setdiff(names(kept), names(given))])
  earlier_prior <- fit$prior[fit$prior$source == "user", ]
  if (is.null(record$saved)) earlier_prior <- record$prior
  if (several) return(fit_several(given, data_name, earlier_prior))
  fit_model(given, data_name, function(given) do_call(brms::brm, given), earlier_prior = earlier_prior)
}

# Returns the fit's data in their first order, which brms changes under ar().
fitted_rows <- function(fit) {
  data <- fit$data[attr(fit$data, "old_order") %||% TRUE, , drop = FALSE]
  attributes(data) <- attributes(data)[c("names", "row.names", "class")]
  data
}

updated_formula <- function(old, change, family, autocor) {
  if (is.mvbrmsformula(old) || is.mvbrmsformula(change)) {
    if (length(c(change, family, autocor))) refuse("Updating formulas of multivariate models is not yet possible.")
    return(old)
  }
  change <- bf(change %||% (. ~ .), family = family, autocor = autocor, nl = if (is_nonlinear(old$formula)) TRUE)
  only_dots <- all(all.vars(change$formula) == ".") && identical(change$formula[[length(change$formula)]], quote(.))
  new <- stats::update(old, change, mode = if (only_dots) "keep" else if (is_nonlinear(old$formula)) "replace" else "update")
  for (name in c("center", "cmc", "unused")) {
    attr(new$formula, name) <- attr(change$formula, name) %||% attr(old$formula, name)
  }
  new$cov_ranef <- old$cov_ranef
  new
}

combine_models <- function(..., mlist = NULL, check_data = TRUE) {
  fits <- c(list(...), mlist)
  combined <- brms::combine_models(mlist = fits, check_data = check_data)
  if (!is_ours(combined) || length(fits) == 1) return(combined)
  if (!all(vapply(fits, is_ours, NA))) refuse("Fits that phyloformula sampled cannot be combined with fits by Stan.")
  is_same <- function(part) all(vapply(fits, function(fit) identical(part(fit), part(fits[[1]])), NA))
  if (!is_same(function(fit) formula_text(fit$phyloformula$formula))) refuse("The models have different formulas.")
  fit <- fits[[1]]
  fit$file <- NULL
  if (!is_same(function(fit) as.list(fitted_rows(fit)))) fit$phyloformula$data_sets <- length(fits)
  with_draws(fit, python("combine", fits = unname(lapply(fits, python_fit))))
}
