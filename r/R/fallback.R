# Models that phyloformula cannot fit go to brms itself.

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

# Returns the arguments with trees and pedigrees as matrices. If brms cannot fit it either, `reason` is the error.
arguments_for_brms <- function(given, request, stand_in, reason, several) {
  if (!stand_in$is_native) refuse(reason)
  data2 <- tryCatch(
    lapply(request$data2, as_matrices, request$formula),
    phyloformula_error = function(error) refuse(reason)
  )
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
