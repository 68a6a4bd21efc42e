# brms's summary and plot, with the formula as written and the parameters that brms does not know of.

# Returns the reported parameters whose class brms does not have, such as Pagel's lambda.
own_parameters <- function(fit) {
  record <- fit$phyloformula
  if (record$is_native) return(character())
  known <- unlist(lapply(from_brms("default_plot_variables")(as_brms_reads(fit)), grep, record$reported, value = TRUE))
  grep("^(simo|df|meanme|sdme|corme)_", setdiff(record$reported, known), value = TRUE, invert = TRUE)
}

summary.phyloformula_fit <- function(object, priors = FALSE, prob = 0.95, robust = FALSE, mc_se = FALSE, ...) {
  summary <- without_ess_remark(NextMethod())
  if (!object$phyloformula$is_native) {
    # brms parses this formula to print the links, and then prints it.
    classes <- c("phyloformula_formula", class(summary$formula))
    summary$formula <- structure(summary$formula, written = object$phyloformula$formula, class = classes)
  }
  own <- setdiff(own_parameters(object), c(rownames(summary$spec_pars), rownames(summary$cor_pars)))
  if (!length(own) || is.null(object$fit)) return(summary)
  # Under a coefficient's name, brms summarises them exactly as it does the others.
  disguised <- as_brms_reads(object)
  class(disguised) <- setdiff(class(object), "phyloformula_fit")
  draws <- as.matrix(object, variable = own)
  colnames(draws) <- paste0("b_", own)
  disguised$fit <- as_stanfit(draws, seq_along(own), nchains(object))
  disguised$algorithm <- "fixed_param"
  rows <- without_ess_remark(summary(disguised, prob = prob, robust = robust, mc_se = mc_se))$fixed
  summary$spec_pars <- rbind(summary$spec_pars, rows)
  summary
}

print.phyloformula_formula <- function(x, ...) {
  print(attr(x, "written"), ...)
  invisible(x)
}

# Our draws are often worth more than as many independent ones. posterior then caps the ESS, which needs no warning.
without_ess_remark <- function(code) {
  withCallingHandlers(code, warning = function(warning) {
    if (startsWith(conditionMessage(warning), "The ESS has been capped")) invokeRestart("muffleWarning")
  })
}

plot.phyloformula_fit <- function(x, pars = NA, ..., variable = NULL, regex = FALSE) {
  if (is.null(variable) && anyNA(pars) && length(own_parameters(x))) variable <- x$phyloformula$reported
  class(x) <- setdiff(class(x), "phyloformula_fit")
  plot(x, pars = pars, ..., variable = variable, regex = regex)
}
