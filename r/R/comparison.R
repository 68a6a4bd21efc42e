# loo(), waic(), kfold() and the marginal likelihood, by phyloformula's methods and in the classes that R knows.

# Arguments of brms's that say how to compute a criterion, and not what it is.
HOW_TO_COMPUTE <- c("pointwise", "moment_match", "moment_match_args", "reloo_args", "recompile", "future_args", "cores")
# With these, brms scores what log_lik() gives, which already predicts new species from their relatives.
LOG_LIK_ARGUMENTS <- c("newdata", "ndraws", "draw_ids", "re_formula")

loo.phyloformula_fit <- function(x, ..., compare = TRUE, model_names = NULL) {
  cross_validate("loo", from_brms("split_dots")(x, ..., model_names = model_names), compare)
}

waic.phyloformula_fit <- function(x, ..., compare = TRUE, model_names = NULL) {
  cross_validate("waic", from_brms("split_dots")(x, ..., model_names = model_names), compare)
}

kfold.phyloformula_fit <- function(x, ..., compare = TRUE, model_names = NULL) {
  cross_validate("kfold", from_brms("split_dots")(x, ..., model_names = model_names), compare)
}

reloo.phyloformula_fit <- function(x, loo = NULL, k_threshold = 0.7, ...) {
  loo::loo(x, reloo = TRUE, k_threshold = k_threshold, model_names = name_of(substitute(x)), ...)
}

loo_moment_match.phyloformula_fit <- function(x, loo = NULL, ...) {
  message("phyloformula integrates the group effects out instead of matching moments.")
  loo::loo(x, model_names = name_of(substitute(x)))
}

cross_validate <- function(criterion, arguments, compare) {
  fits <- arguments[["models"]]
  arguments <- Filter(Negate(is.null), arguments[names(arguments) != "models"])
  in_brms <- function(fit, name) {
    do_call(from_brms(paste0(criterion, ".brmsfit")), c(list(fit), arguments, list(model_names = name)))
  }
  for (i in seq_along(fits)) {
    fit <- fits[[i]]
    if (!is.null(fit$criteria[[criterion]]) && !length(arguments)) next
    is_plain <- !is_ours(fit) || (criterion != "kfold" && any(LOG_LIK_ARGUMENTS %in% names(arguments)))
    result <- if (is_plain) in_brms(fit, names(fits)[i]) else python_criterion(fit, criterion, arguments)
    fits[[i]]$criteria[[criterion]] <- result
  }
  # brms names the stored results, and compares them.
  from_brms("compute_loolist")(fits, criterion, compare = compare)
}

python_criterion <- function(fit, criterion, given) {
  defaults <- list(Ksub = NULL, joint = FALSE, save_fits = FALSE, newdata = NULL)
  for (name in intersect(names(defaults), names(given))) {
    if (!identical(given[[name]], defaults[[name]])) refuse("phyloformula's ", criterion, "() has no `", name, "`.")
  }
  ignored <- c(names(defaults), HOW_TO_COMPUTE, STAN_ARGUMENTS, "silent", "backend", "save_psis", "use_stored")
  arguments <- given[setdiff(names(given), ignored)]
  if (criterion == "kfold") arguments <- with_brms_folds(fit, arguments)
  if (criterion != "waic") arguments$cores <- given[["cores"]] %||% getOption("mc.cores")
  found <- python(
    "cross_validate",
    fit = python_fit(fit), method = criterion, arguments = lapply(arguments, encode_argument),
    progress = shows_progress(given)
  )
  result <- as_loo_result(found, criterion, ndraws(fit))
  if (isTRUE(given[["save_psis"]])) result$psis_object <- suppressWarnings(loo::psis(fit, resp = given[["resp"]]))
  structure(result, yhash = response_hash(fit, given[["resp"]]))
}

# By this, loo_compare() tells that models share their response. brms cannot hash responses with different rows at once.
response_hash <- function(fit, resp) {
  hash <- function(resp) from_brms("hash_response")(fit, resp = resp)
  has_subset <- function(terms) !is.null(terms$adforms$subset)
  if (length(resp) == 1 || !any(vapply(brmsterms(fit$formula)$terms, has_subset, NA))) return(hash(resp))
  paste(vapply(resp %||% fit$formula$responses, hash, ""), collapse = "")
}

# brms deals the folds with R's random numbers, so that set.seed() gives two models the same ones.
with_brms_folds <- function(fit, arguments) {
  count <- arguments[["K"]] %||% 10
  folds <- arguments[["folds"]]
  if (identical(folds, "clades") || identical(folds, "loo") || length(folds) > 1) return(arguments)
  data <- fitted_rows(fit)
  group <- arguments[["group"]]
  if (!is.null(group) && !isTRUE(group %in% names(data))) refuse("The model's data have no column '", group[1], "'.")
  levels <- if (!is.null(group)) factor(data[[group]])
  if (is.null(levels) && !is.null(folds)) refuse("Argument 'group' is required for fold type '", folds, "'.")
  folds <- switch(folds %||% if (is.null(group)) "rows" else "levels",
    rows = loo::kfold_split_random(count, nrow(data)),
    levels = as.integer(levels),
    stratified = loo::kfold_split_stratified(count, levels),
    grouped = loo::kfold_split_grouped(count, levels),
    refuse("`folds` must be \"grouped\", \"stratified\", \"clades\", \"loo\", or each row's fold.")
  )
  c(arguments[setdiff(names(arguments), c("K", "folds", "group"))], list(folds = folds))
}

as_loo_result <- function(found, criterion, ndraws) {
  elpd <- as.vector(found$elpd)
  pointwise <- cbind(elpd, as.vector(found$p), -2 * elpd)
  colnames(pointwise) <- paste0(c("elpd_", "p_", ""), criterion, c("", "", if (criterion == "waic") "" else "ic"))
  estimates <- cbind(Estimate = colSums(pointwise), SE = sqrt(length(elpd) * apply(pointwise, 2, stats::var)))
  result <- structure(list(estimates = estimates, pointwise = pointwise), note = found$note)
  if (criterion == "kfold") {
    return(structure(result, K = max(found$folds), folds = as.vector(found$folds), class = c("kfold", "loo")))
  }
  attr(result, "dims") <- c(ndraws, length(elpd))
  if (criterion == "waic") return(structure(result, class = c("phyloformula_loo", "waic", "loo")))
  result$pointwise <- cbind(
    pointwise[, 1, drop = FALSE], mcse_elpd_loo = NA, pointwise[, -1, drop = FALSE],
    influence_pareto_k = as.vector(found$influence)
  )
  result$diagnostics <- list(pareto_k = as.vector(found$k), n_eff = rep(NA_real_, length(elpd)))
  structure(result, class = c("phyloformula_loo", "psis_loo", "importance_sampling_loo", "loo"))
}

print.phyloformula_loo <- function(x, ...) {
  NextMethod()
  if (nzchar(attr(x, "note"))) writeLines(strwrap(attr(x, "note")))
  invisible(x)
}

loo_model_weights.phyloformula_fit <- function(x, ..., model_names = NULL) {
  arguments <- from_brms("split_dots")(x, ..., model_names = model_names)
  scored <- arguments[intersect(c("resp", "newdata"), names(arguments))]
  loos <- lapply(arguments$models, function(fit) do_call(loo::loo, c(list(fit), scored)))
  # The weights need only each row's score, but loo asks for equal numbers of draws too.
  for (i in seq_along(loos)) attr(loos[[i]], "dims")[1] <- attr(loos[[1]], "dims")[1]
  do_call(loo::loo_model_weights, c(list(loos), arguments[setdiff(names(arguments), c("models", names(scored)))]))
}

# brms's bayes_factor(), post_prob() and add_criterion() call this.
bridge_sampler.phyloformula_fit <- function(samples, ...) {
  if (inherits(samples$criteria$marglik, "bridge")) return(samples$criteria$marglik)
  found <- call_method(samples, "marginal_likelihood", seed = sample.int(.Machine$integer.max, 1))
  structure(
    list(logml = found$logml, error = found$error, niter = NA, method = "phyloformula"),
    class = c("phyloformula_bridge", "bridge")
  )
}

print.phyloformula_bridge <- function(x, ...) {
  cat(sprintf("Log marginal likelihood: %.3f (Monte Carlo error %.2g)\n", x$logml, x$error))
  invisible(x)
}
