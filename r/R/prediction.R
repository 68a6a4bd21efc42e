# Every prediction of brms's goes through prepare_predictions() and standata(). They are given the stand-in here, and
# where that would give a wrong answer, prepare_predictions() returns a request for Python instead.

standata.phyloformula_fit <- function(object, newdata = NULL, ..., internal = FALSE, check_response = TRUE) {
  if (!internal) return(standata(as_native(object, "standata"), newdata, ..., check_response = check_response))
  record <- object$phyloformula
  standata(
    as_brms_reads(object), newdata = with_copies(newdata, record$copies), ...,
    internal = TRUE, check_response = check_response && !length(record$gaps)
  )
}

stancode.phyloformula_fit <- function(object, ..., regenerate = NULL) {
  stancode(as_native(object, "stancode"), ..., regenerate = TRUE)
}

# Returns the model as brms would have fitted it.
as_native <- function(fit, what) {
  record <- fit$phyloformula
  if (!record$is_native) refuse(what, "() is not available, since brms cannot write this model in Stan.")
  fit$data2 <- as_matrices(fit$data2, record$formula)
  class(fit) <- "brmsfit"
  fit
}

prepare_predictions.phyloformula_fit <- function(x, newdata = NULL, re_formula = NULL, ...) {
  record <- x$phyloformula
  options <- list(...)
  if (!is.null(newdata)) newdata <- as.data.frame(newdata)
  in_brms <- function() {
    prepare_predictions(as_brms_reads(x), newdata = with_copies(newdata, record$copies), re_formula = re_formula, ...)
  }
  if (isTRUE(options[["smooths_only"]])) return(in_brms())
  # Whether brms would get even the linear predictor wrong.
  needs_python <- record$has_exact_gp ||
    has_new_relatives(x, newdata, re_formula) ||
    (has_new_areas(x, newdata) && !isFALSE(options[["incl_autocor"]])) ||
    (is.null(newdata) && record$data_sets > 1) ||
    (!record$is_native && inherits(re_formula, "formula") && length(all.vars(re_formula)) > 0) ||
    (has_labelled_fcor(record) && !is.null(newdata) && !isFALSE(options[["incl_autocor"]]))
  if (!needs_python && record$is_readable) return(in_brms())
  structure(
    list(fit = x, newdata = newdata, re_formula = re_formula, options = options, in_brms = if (!needs_python) in_brms),
    class = "phyloformula_prep"
  )
}

has_labelled_fcor <- function(record) {
  length(find_calls(record$formula, "fcor")) > length(find_calls(record$stand_in, "fcor"))
}

# Tells whether new data have a level that was not fitted, in a term with a covariance that the prediction uses.
has_new_relatives <- function(fit, newdata, re_formula) {
  record <- fit$phyloformula
  uses_groups <- is.null(re_formula) || length(all.vars(re_formula)) > 0
  if (is.null(newdata) || !length(record$related) || !uses_groups) return(FALSE)
  newdata <- with_copies(newdata, record$copies)
  any(vapply(which(fit$ranef$group %in% record$related), function(row) {
    labels <- lapply(strsplit(fit$ranef$gcall[[row]]$groups, ":", fixed = TRUE), function(columns) {
      if (all(columns %in% names(newdata))) do.call(paste, c(unname(newdata[columns]), sep = "_")) else NA
    })
    !all(unlist(labels) %in% attr(fit$ranef, "levels")[[fit$ranef$group[row]]])
  }, NA))
}

has_new_areas <- function(fit, newdata) {
  any(vapply(area_columns(fit$formula), function(name) !all(as.character(newdata[[name]]) %in% fit$data[[name]]), NA))
}

# Returns new data for Python, with the expressions and smooths that only R can compute.
encode_newdata <- function(fit, newdata, required = NULL) {
  record <- fit$phyloformula
  newdata <- as.data.frame(newdata)
  used <- intersect(formula_names(record$formula), names(fit$data))
  # brms fills the columns that a prediction does not need with NA, and emmeans leaves them out.
  newdata <- Filter(function(column) !all(is.na(column)), newdata[intersect(names(newdata), used)])
  for (name in if (!is.null(required)) setdiff(used, c(required, names(newdata), group_columns(fit)))) {
    newdata[[name]] <- fit$data[rep(1, nrow(newdata)), name]
  }
  is_computable <- function(expression) all(intersect(all.vars(expression), used) %in% names(newdata))
  computed <- Filter(is_computable, record$computed)
  values <- evaluate_all(unname(computed), newdata, record$data2[[1]], record$formula)
  bases <- smooth_bases(as_brms_reads(fit), newdata, req_vars = names(newdata), incl_autocor = FALSE)
  encoded(
    "new data",
    table = encode_table(with_group_labels(newdata, fit)), expressions = as_strings(names(computed)),
    values = lapply(values, encode_column), bases = Filter(function(block) nrow(block) == nrow(newdata), bases)
  )
}

# Refuses the options of brms's that would change a prediction, and that Python does not have.
require_python_options <- function(fit, options, re_formula) {
  has <- function(term) length(find_calls(fit$formula, term)) > 0
  without_autocor <- isFALSE(options[["incl_autocor"]])
  lacking <- c(
    point_estimate = !is.null(options[["point_estimate"]]),
    oos = !is.null(options[["oos"]]),
    sort = isTRUE(options[["sort"]]) && has("ar"),
    offset = isFALSE(options[["offset"]]) && has("offset"),
    # In Python, car() is a group term.
    incl_autocor = (without_autocor && has("ar")) || (has("car") && without_autocor == is.null(re_formula))
  )
  if (any(lacking)) {
    refuse("phyloformula must make this prediction, and cannot with this value of `", names(which(lacking))[1], "`.")
  }
}

chosen_draws <- function(fit, options) {
  ids <- options[["draw_ids"]] %||% options[["subset"]]
  count <- options[["ndraws"]] %||% options[["nsamples"]]
  as.integer(from_brms("validate_draw_ids")(fit, ids, count) %||% seq_len(ndraws(fit)))
}

# Returns draws of shape (draws, rows) or (draws, rows, categories or responses).
python_draws <- function(prep, method, sort = FALSE, resp = prep$options[["resp"]], ...) {
  fit <- prep$fit
  options <- prep$options
  require_python_options(fit, c(options, list(sort = sort)), prep$re_formula)
  re_formula <- prep$re_formula
  arguments <- list(
    newdata = if (!is.null(prep$newdata)) encode_newdata(fit, prep$newdata, options[["req_vars"]]),
    re_formula = if (!is.null(re_formula)) if (length(all.vars(re_formula))) as_text(re_formula) else "NA",
    allow_new_levels = options[["allow_new_levels"]], sample_new_levels = options[["sample_new_levels"]],
    data2 = if (length(options[["newdata2"]])) lapply(options[["newdata2"]], encode_data2),
    resp = if (is.mvbrmsformula(fit$formula) && length(resp)) as_strings(resp),
    seed = sample.int(.Machine$integer.max, 1), ...
  )
  found <- python(
    "predict",
    fit = python_fit(fit), method = method, draw_ids = as.array(chosen_draws(fit, options) - 1L),
    arguments = Filter(Negate(is.null), arguments)
  )
  structure(found$values, dimnames = if (length(found$labels)) list(NULL, NULL, unlist(found$labels)))
}

response_family <- function(prep) {
  forms <- response_forms(prep$fit$formula)
  resp <- prep$options[["resp"]]
  if (length(forms) == 1) forms[[1]]$family else if (length(resp) == 1) forms[[resp]]$family
}

posterior_epred.phyloformula_prep <- function(object, dpar = NULL, nlpar = NULL, sort = FALSE, scale = "response",
                                              incl_thres = NULL, summary = FALSE, robust = FALSE,
                                              probs = c(0.025, 0.975), ...) {
  if (!is.null(object$in_brms) && (scale == "linear" || length(c(dpar, nlpar)))) {
    return(posterior_epred(
      object$in_brms(),
      dpar = dpar, nlpar = nlpar, sort = sort, scale = scale, incl_thres = incl_thres, summary = summary,
      robust = robust, probs = probs
    ))
  }
  if (isTRUE(incl_thres)) refuse("`incl_thres` cannot be used in this prediction, which phyloformula makes.")
  method <- if (scale == "linear") "posterior_linpred" else "posterior_epred"
  draws <- python_draws(object, method, sort, dpar = dpar, nlpar = nlpar)
  if (!summary) return(draws)
  table <- posterior_summary(draws, probs = probs, robust = robust)
  if (length(dim(table)) == 3 && !is.null(response_family(object)) && scale == "response") {
    dimnames(table)[[3]] <- paste0("P(Y = ", dimnames(table)[[3]], ")")
  }
  table
}

posterior_predict.phyloformula_prep <- function(object, transform = NULL, sort = FALSE, summary = FALSE, robust = FALSE,
                                                probs = c(0.025, 0.975), ...) {
  draws <- python_draws(object, "posterior_predict", sort)
  if (!is.null(transform)) draws <- match.fun(transform)(draws)
  categories <- if (length(dim(draws)) == 2) response_family(object)$cats
  attr(draws, "levels") <- categories
  if (!summary) return(draws)
  if (length(categories)) posterior_table(draws, seq_along(categories)) else posterior_summary(draws, probs, robust)
}

log_lik.phyloformula_prep <- function(object, combine = TRUE, ...) {
  formula <- object$fit$formula
  responses <- object$options[["resp"]] %||% formula$responses
  if (combine || length(responses) < 2 || formula$rescor) return(python_draws(object, "log_lik"))
  object$options$draw_ids <- chosen_draws(object$fit, object$options)
  simplify2array(lapply(stats::setNames(nm = responses), function(resp) python_draws(object, "log_lik", resp = resp)))
}

# Anything else that brms would read from its own kind of prep is refused, since `$` would quietly give NULL.
`$.phyloformula_prep` <- function(x, name) {
  if (!name %in% names(x)) {
    refuse("brms cannot make this prediction itself. Use posterior_epred(), posterior_predict() or log_lik().")
  }
  .subset2(x, name)
}
