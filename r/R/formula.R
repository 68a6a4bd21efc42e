# A brms formula as text for Python, and as the stand-in that brms's own methods read.

as_text <- function(x) paste(deparse(x, width.cutoff = 500L, backtick = TRUE), collapse = " ")

response_forms <- function(formula) if (is.mvbrmsformula(formula)) formula$forms else list(formula)

formula_text <- function(formula) {
  parts <- vapply(response_forms(formula), response_text, "")
  if (!is.null(formula$rescor)) parts <- c(parts, sprintf("set_rescor(%s)", formula$rescor))
  if (isFALSE(formula$mecor)) parts <- c(parts, "set_mecor(FALSE)")
  paste(parts, collapse = " + ")
}

response_text <- function(form) {
  options <- function(part) {
    given <- attributes(part)[intersect(c("center", "cmc"), names(attributes(part)))]
    sprintf("%s = %s", names(given), unlist(given))
  }
  written <- function(part) as_text(as.call(as.list(part)))
  main <- c(
    written(form$formula), options(form$formula),
    sprintf("%s = %s", names(form$pfix), vapply(form$pfix, as_text, "")),
    if (is_nonlinear(form$formula)) "nl = TRUE",
    if (!is.null(attr(form$formula, "autocor"))) paste("autocor =", written(attr(form$formula, "autocor"))),
    if (!is.null(form$family)) paste("family =", family_text(form$family, names(form$pforms)))
  )
  others <- vapply(form$pforms, function(part) {
    sprintf("%s(%s)", if (is_nonlinear(part)) "nlf" else "lf", toString(c(written(part), options(part))))
  }, "")
  paste(c(sprintf("bf(%s)", toString(main)), others), collapse = " + ")
}

is_nonlinear <- function(part) isTRUE(attr(part, "nl"))

# The link of a further parameter only matters if it is among the `predicted` ones.
family_text <- function(family, predicted = family$dpars) {
  if (inherits(family, "customfamily")) return("custom_family()")
  if (inherits(family, "mixfamily")) {
    components <- vapply(family$mix, family_text, "", predicted = sub("[0-9]+$", "", predicted))
    return(sprintf("mixture(%s, order = \"%s\")", toString(components), family$order))
  }
  options <- c("link", paste0("link_", setdiff(predicted, "mu")), "threshold", if (family$link != "identity") "refcat")
  options <- unclass(family)[intersect(options, names(family))]
  sprintf("%s(%s)", family$family, toString(paste(names(options), "=", vapply(options, as_text, ""))))
}

call_name <- function(x) {
  if (!is.call(x)) return("")
  name <- if (is.call(x[[1]]) && identical(x[[1]][[1]], quote(`::`))) x[[1]][[3]] else x[[1]]
  if (is.name(name)) sub("^resp_", "", as.character(name)) else ""
}

# Applies `change` to each call in an expression, innermost first.
map_calls <- function(x, change) {
  if (!is.call(x)) return(x)
  for (i in seq_along(x)[-1]) if (is.call(x[[i]])) x[[i]] <- map_calls(x[[i]], change)
  change(x)
}

# Applies `change` to each call on either side of each of a model's formulas.
map_formulas <- function(formula, change) {
  in_part <- function(part) {
    for (side in seq_along(part)[-1]) part[[side]] <- map_calls(part[[side]], change)
    if (!is.null(attr(part, "autocor"))) attr(part, "autocor") <- in_part(attr(part, "autocor"))
    part
  }
  map_responses(formula, function(form) {
    form$formula <- in_part(form$formula)
    form$pforms[] <- lapply(form$pforms, in_part)
    form
  })
}

map_responses <- function(formula, change) {
  if (!is.mvbrmsformula(formula)) return(change(formula))
  formula$forms[] <- lapply(formula$forms, change)
  formula
}

find_calls <- function(formula, names) {
  found <- list()
  map_formulas(formula, function(x) {
    if (call_name(x) %in% names) found[[length(found) + 1]] <<- x
    x
  })
  found
}

formula_names <- function(formula) {
  parts <- unlist(lapply(response_forms(formula), function(form) {
    c(list(form$formula), form$pforms, attributes(form$formula)[c("autocor", "unused")])
  }))
  unique(unlist(lapply(parts, all.vars)))
}

# mgcv reads `s(x * f)` as `s(x)`, with a warning. The model is written as it reads it.
as_mgcv_reads <- function(formula) {
  map_formulas(formula, function(x) {
    if (!call_name(x) %in% c("s", "t2")) return(x)
    for (i in which(!nzchar(argument_names(x)))[-1]) {
      if (call_name(x[[i]]) %in% c("*", "+", "/")) {
        first <- str2lang(attr(stats::terms(stats::reformulate(as_text(x[[i]]))), "term.labels")[1])
        warning(
          "mgcv reads ", as_text(x[[i]]), " in ", as_text(x), " as ", as_text(first), ". For a product, use `by`.",
          call. = FALSE
        )
        x[[i]] <- first
      }
    }
    x
  })
}
