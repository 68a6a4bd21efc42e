# Any method of Python's fit and any function of its package, and names for the ones that brms lacks.

call_method <- function(fit, name, ...) {
  arguments <- list(...)
  if (is_ours(fit) && is.data.frame(arguments[["newdata"]])) {
    arguments$newdata <- structure(encode_newdata(fit, arguments$newdata), class = "phyloformula_structure")
  }
  if (!inherits(fit, c("brmsfit", "phyloformula_object"))) refuse(name, "() needs a fit, not ", class(fit)[1], ".")
  use(encode_argument(fit), name, arguments)
}

call_function <- function(name, ...) use(NULL, name, list(...))

use <- function(owner, name, arguments, call = TRUE) {
  is_named <- nzchar(names(arguments) %||% character(length(arguments)))
  arguments <- lapply(arguments, encode_argument)
  found <- python(
    "use",
    owner = owner, name = name, arguments = unname(arguments[!is_named]),
    named = if (any(is_named)) arguments[is_named], call = call, progress = shows_progress()
  )
  if (identical(found, list(r_kind = "method"))) function(...) use(owner, name, list(...)) else decode(found)
}

# Other packages have functions of these names too. Anything but our kind of fit goes on to the one that we mask.
method_function <- function(name, method = name) {
  force(method)
  function(fit, ...) {
    masked <- masked_function(name)
    if (is.null(masked) || (!missing(fit) && is_ours(fit))) return(call_method(fit, method, ...))
    if (missing(fit)) masked(...) else masked(fit, ...)
  }
}

masked_function <- function(name) {
  for (place in setdiff(grep("^package:", search(), value = TRUE), "package:phyloformula")) {
    if (exists(name, place, mode = "function", inherits = FALSE)) return(get(name, place))
  }
}

ancestral_states <- method_function("ancestral_states")
check_residuals <- method_function("check_residuals")
diagnose <- method_function("diagnose")
heterogeneity <- method_function("heterogeneity")
impute <- method_function("impute")
marginal_contrasts <- method_function("marginal_contrasts", "contrasts")
marginal_likelihood <- method_function("marginal_likelihood")
marginal_means <- method_function("marginal_means")
outliers <- method_function("outliers")
paths <- method_function("paths")
plot_paths <- method_function("plot_paths")
plot_residuals <- method_function("plot_residuals")
plot_tree <- method_function("plot_tree")
prior_sensitivity <- method_function("prior_sensitivity")
r2_levels <- method_function("r2_levels")
report <- method_function("report")
signal <- method_function("signal")
slopes <- method_function("slopes")
variance_shares <- method_function("variance_shares")

compare_paths <- function(models, data, ...) call_function("compare_paths", models, data, ...)

average_models <- function(x, ..., model_names = NULL) {
  arguments <- from_brms("split_dots")(x, ..., model_names = model_names)
  use(NULL, "average", c(list(arguments$models), arguments[names(arguments) != "models"]))
}

python_object <- function(x) {
  box <- .subset2(x, "box")
  if (reticulate::py_is_null_xptr(box)) refuse("This result is from an earlier R session. Compute it again.")
  box$value
}

`$.phyloformula_object` <- function(x, name) {
  .subset2(x, "fields")[[name]] %||% use(python_object(x), name, list(), call = FALSE)
}

print.phyloformula_object <- function(x, ...) {
  writeLines(.subset2(x, "text"))
  invisible(x)
}

print.phyloformula_text <- function(x, ...) {
  writeLines(x)
  invisible(x)
}

print.phyloformula_figure <- function(x, dpi = 150, ...) {
  pixels <- python("picture", figure = x$figure, dpi = dpi)
  old <- graphics::par(mar = rep(0, 4))
  on.exit(graphics::par(old))
  graphics::plot(grDevices::as.raster(pixels))
  invisible(x)
}

plot.phyloformula_figure <- print.phyloformula_figure

save_figure <- function(figure, file, ...) {
  use(figure$figure, "savefig", list(path.expand(file), ...))
  invisible(file)
}
