# update() and combine_models(), which make a fit from earlier ones.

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
    refuse("New variables found: ", toString(sQuote(absent, FALSE)), ". Give the data again as `newdata`.")
  }
  given$data <- newdata %||% fitted_rows(fit)
  data2 <- if (!several) record$data2[[1]] else record$data2
  if (several && length(data2) == 1) data2 <- rep(data2, length(newdata))
  kept <- c(
    record$settings[setdiff(names(record$settings), c("seed", if (!is.null(given[["iter"]])) "warmup"))],
    list(data2 = data2, knots = attr(fit$data, "knots"), sample_prior = attr(fit$prior, "sample_prior"))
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
  mode <- if (only_dots) "keep" else if (is_nonlinear(old$formula)) "replace" else "update"
  new <- stats::update(old, change, mode = mode)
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
  # update() must fit all the trees again, and not just the first.
  for (name in names(fit$phyloformula$data2[[1]])) {
    entry <- function(fit) fit$phyloformula$data2[[1]][[name]]
    if (!is_same(entry)) fit$phyloformula$data2[[1]][[name]] <- unname(lapply(fits, entry))
  }
  with_draws(fit, python("combine", fits = unname(lapply(fits, python_fit))))
}
