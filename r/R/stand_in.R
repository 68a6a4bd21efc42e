# The stand-in is the model as brms's own methods see it.
#
# Given the group effects, a row's distribution does not depend on how those effects are related. So the stand-in has
# no covariances in its group terms, and brms never factors a matrix for it. Syntax that only phyloformula has is taken
# out too. Where that changes the rows' distribution, or brms's R functions differ from the density that was sampled,
# `is_readable` is FALSE and predictions come from Python.

GROUP_ARGUMENTS <- c("", "by", "cor", "id", "pw", "dist", "weights", "scale")
SE_ARGUMENTS <- c("", "x", "sigma")

# Returns the `formula`, whether brms could fit the model itself (`is_native`), `is_readable`, and the `copies` of
# grouping columns that it needs. With `rename`, terms that share a column get the names that phyloformula gives them.
stand_in <- function(formula, data, data2, rename = FALSE) {
  is_native <- is_readable <- TRUE
  copies <- character()
  shared <- if (rename) groups_with_several_covariances(formula)
  argument_names <- function(x) names(x) %||% character(length(x))

  group <- function(x) {
    covariance <- x[["cov"]]
    is_kept <- argument_names(x) %in% GROUP_ARGUMENTS
    if (is.call(covariance) || !all(is_kept | argument_names(x) == "cov")) is_native <<- FALSE
    if (!is.null(covariance) && as_text(x[[2]]) %in% shared) {
      column <- utils::tail(all.vars(x[[2]]), 1)
      copy <- paste0(column, "_", python("group_suffix", covariance = as_text(covariance), data2 = as.list(names(data2))))
      x[[2]] <- do.call(substitute, list(x[[2]], stats::setNames(list(as.name(copy)), column)))
      copies[copy] <<- column
      is_native <<- FALSE
    }
    x[is_kept]
  }
  beyond_brms <- function(replacement) {
    is_native <<- is_readable <<- FALSE
    replacement
  }
  simplified <- map_formulas(formula, function(x) {
    switch(call_name(x),
      gr = , mm = group(x),
      fcor = if (is_positional_fcor(x, data, data2)) x else beyond_brms(quote(.no_term)),
      se = if (all(argument_names(x) %in% SE_ARGUMENTS)) x else beyond_brms(x[argument_names(x) %in% SE_ARGUMENTS]),
      "+" = without_dropped_terms(x),
      x
    )
  })
  simplified <- map_responses(simplified, function(form) {
    if (identical(form$formula[[3]], quote(.no_term))) form$formula[[3]] <- 1
    if (identical(attr(form$formula, "autocor")[[2]], quote(.no_term))) attr(form$formula, "autocor") <- NULL
    if (has_failures_column(form)) {
      counts <- form$formula[[2]]
      form$formula[[2]] <- with_trials(counts)
      is_native <<- FALSE
    }
    if (has_other_density_in_brms(form)) is_readable <<- FALSE
    form
  })
  simplified$cov_ranef <- NULL
  simplified <- with_unused(simplified, setdiff(intersect(formula_names(formula), names(data)), formula_names(simplified)))
  list(formula = simplified, is_native = is_native, is_readable = is_readable, copies = copies)
}

without_dropped_terms <- function(sum) {
  kept <- Filter(function(term) !identical(term, quote(.no_term)), as.list(sum)[-1])
  if (length(kept) == length(sum) - 1) sum else kept[[1]]
}

groups_with_several_covariances <- function(formula) {
  terms <- do.call(rbind, lapply(find_calls(formula, c("|", "||")), function(bar) {
    grouping <- bar[[3]]
    if (call_name(grouping) != "gr") return(c(as_text(grouping), "NULL"))
    c(as_text(grouping[[2]]), as_text(grouping[["cov"]]))
  }))
  groups <- unique(terms)[, 1]
  groups[duplicated(groups)]
}

# brms matches the matrix of fcor() to the rows by position. That stands, unless the row names say that it is wrong.
is_positional_fcor <- function(term, data, data2) {
  matrix <- if (length(term) == 2 && is.name(term[[2]])) data2[[as.character(term[[2]])]]
  labels <- rownames(matrix)
  is_plain_matrix(matrix) &&
    (!is.character(attr(data, "row.names")) || !all(rownames(data) %in% labels) || identical(rownames(data), labels))
}

addition_names <- function(form) {
  left <- form$formula[[2]]
  if (call_name(left) == "|") sub("^resp_", "", all.names(left[[3]])) else character()
}

has_failures_column <- function(form) {
  left <- form$formula[[2]]
  response <- if (call_name(left) == "|") left[[2]] else left
  call_name(response) == "cbind" && length(response) == 3 && grepl("(^|_)binomial$", form$family$family)
}

with_trials <- function(left) {
  counts <- if (call_name(left) == "|") left[[2]] else left
  trials <- call("trials", call("+", counts[[2]], counts[[3]]))
  call("|", counts[[2]], if (call_name(left) == "|") call("+", trials, left[[3]]) else trials)
}

# brms's R functions leave out the lower bound of a truncated count and the error in `mi(se)`, unlike its Stan model.
# With both cens() and trunc(), its density is not normalised.
has_other_density_in_brms <- function(form) {
  additions <- addition_names(form)
  measured <- Filter(function(x) length(x) > 1, find_calls(bf(stats::reformulate("1", form$formula[[2]])), "mi"))
  length(measured) > 0 || ("trunc" %in% additions && ("cens" %in% additions || from_brms("use_int")(form$family)))
}

# Columns that only phyloformula reads stay in the fit's data, and their missing values drop a row.
with_unused <- function(formula, names) {
  if (!length(names)) return(formula)
  map_responses(formula, function(form) {
    attr(form$formula, "unused") <- stats::reformulate(sprintf("`%s`", c(all.vars(attr(form$formula, "unused")), names)))
    form
  })
}

with_copies <- function(data, copies) {
  copies <- copies[copies %in% names(data)]
  if (length(copies)) data[names(copies)] <- lapply(copies, function(column) data[[column]])
  data
}
