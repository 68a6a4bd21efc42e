# The stand-in is the model as brms's own methods see it.
#
# Given the group effects, a row's distribution does not depend on how those effects are related. So the stand-in has
# no covariances in its group terms, and brms never factors a matrix for it. Syntax that only phyloformula has is taken
# out too. Where that changes the rows' distribution, or brms's R functions differ from the density that was sampled,
# predictions come from Python.

GROUP_ARGUMENTS <- c("", "by", "cor", "id", "pw", "cov", "dist", "weights", "scale")
SE_ARGUMENTS <- c("", "x", "sigma")
# Stands for a covariance that brms cannot write. No data2 has it, so brms can parse the formula but never fit it.
ABSENT <- quote(see_summary)

# Returns a list of:
#   formula       the stand-in
#   marked        the same with ABSENT where something was taken out, which is safe to show as the fit's formula
#   is_native     whether brms could fit the model as written
#   is_readable   whether brms's predictions from the stand-in are right
#   copies        the grouping columns that the stand-in needs under another name
#   placeholders  the entries that it needs in data2
#   gaps          the responses with missing values that brms would not accept
# With `rename`, terms that share a grouping column get the names that phyloformula gives them.
stand_in <- function(formula, data, data2, rename = FALSE) {
  found <- list2env(list(is_native = TRUE, copies = character(), placeholders = list(), gaps = character()))
  shared <- if (rename) groups_with_several_covariances(formula)
  marked <- map_formulas(formula, function(x) {
    switch(call_name(x),
      gr = ,
      mm = marked_group(x, shared, data2, found),
      car = marked_car(x, data, data2, found),
      fcor = if (is_positional_fcor(x, data, data2)) x else call("fcor", ABSENT),
      x
    )
  })
  marked <- map_responses(marked, function(form) {
    with_gaps(with_trials(with_independent_errors(form), found), found)
  })
  marked <- with_unused(marked, setdiff(intersect(formula_names(formula), names(data)), formula_names(marked)))
  relates_rows <- any(vapply(find_calls(marked, "fcor"), is_absent_fcor, NA))
  list(
    formula = unmarked(marked), marked = marked, is_native = found$is_native && !relates_rows,
    is_readable = !relates_rows && !length(found$gaps) && !any(vapply(response_forms(formula), has_other_density, NA)),
    copies = found$copies, placeholders = found$placeholders, gaps = found$gaps
  )
}

argument_names <- function(x) names(x) %||% character(length(x))

is_absent_fcor <- function(x) identical(x, call("fcor", ABSENT))

unmarked <- function(marked) {
  marked$cov_ranef <- NULL
  formula <- map_formulas(marked, function(x) {
    if (call_name(x) %in% c("gr", "mm")) return(x[argument_names(x) != "cov"])
    terms <- if (call_name(x) == "+") Filter(Negate(is_absent_fcor), as.list(x)[-1])
    if (length(x) == 3 && length(terms) == 1) terms[[1]] else x
  })
  map_responses(formula, function(form) {
    if (is_absent_fcor(form$formula[[3]])) form$formula[[3]] <- 1
    if (is_absent_fcor(attr(form$formula, "autocor")[[2]])) attr(form$formula, "autocor") <- NULL
    form
  })
}

marked_group <- function(x, shared, data2, found) {
  covariance <- x[["cov"]]
  is_renamed <- !is.null(covariance) && as_text(x[[2]]) %in% shared
  if (is_renamed) {
    column <- utils::tail(all.vars(x[[2]]), 1)
    suffix <- python("group_suffix", covariance = as_text(covariance), data2 = as_strings(names(data2)))
    copy <- paste0(column, "_", suffix)
    x[[2]] <- do.call(substitute, list(x[[2]], stats::setNames(list(as.name(copy)), column)))
    found$copies[copy] <- column
  }
  is_known <- argument_names(x) %in% GROUP_ARGUMENTS
  if (!is_renamed && all(is_known) && (is.null(covariance) || is.name(covariance))) return(x)
  found$is_native <- FALSE
  x <- x[is_known]
  x$cov <- ABSENT
  x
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

# brms takes no table of neighbours, and would delete the areas without data. To predict, it needs only their labels.
marked_car <- function(x, data, data2, found) {
  x <- match.call(car, x)
  if (is.null(x$gr)) return(x)
  given <- data2[[as_text(x$M)]]
  labels <- levels(factor(data[[as_text(x$gr)]]))
  if (is_plain_matrix(given) && setequal(rownames(given), labels)) return(x)
  name <- paste0(ABSENT, ".", as_text(x$gr))
  chain <- Matrix::bandSparse(length(labels), k = c(-1, 1)) * 1
  dimnames(chain) <- list(labels, labels)
  found$placeholders[[name]] <- chain
  found$is_native <- FALSE
  call("car", as.name(name), gr = x$gr, type = "icar")
}

# brms matches the matrix of fcor() to the rows by position. That stands, unless the row names say that it is wrong.
is_positional_fcor <- function(term, data, data2) {
  matrix <- if (length(term) == 2 && is.name(term[[2]])) data2[[as.character(term[[2]])]]
  labels <- rownames(matrix)
  is_plain_matrix(matrix) &&
    (!is.character(attr(data, "row.names")) || !all(rownames(data) %in% labels) || identical(rownames(data), labels))
}

# To brms, sampling errors that are correlated between rows are another kind of fcor().
with_independent_errors <- function(form) {
  left <- map_calls(form$formula[[2]], function(x) {
    if (call_name(x) != "se" || all(argument_names(x) %in% SE_ARGUMENTS)) return(x)
    x <- match.call(resp_se, x[argument_names(x) %in% SE_ARGUMENTS])
    x$x <- x$x %||% 1
    x
  })
  if (identical(left, form$formula[[2]])) return(form)
  form$formula[[2]] <- left
  attr(form$formula, "autocor") <- stats::reformulate(as_text(call("fcor", ABSENT)))
  form
}

# Writes cbind(successes, failures) as brms needs it.
with_trials <- function(form, found) {
  left <- form$formula[[2]]
  counts <- if (call_name(left) == "|") left[[2]] else left
  if (call_name(counts) != "cbind" || length(counts) != 3 || !grepl("(^|_)binomial$", form$family$family)) return(form)
  trials <- call("trials", call("+", counts[[2]], counts[[3]]))
  form$formula[[2]] <- call("|", counts[[2]], if (call_name(left) == "|") call("+", trials, left[[3]]) else trials)
  found$is_native <- FALSE
  form
}

# brms allows mi() only for continuous responses, and reads that from the family. This comes before it validates.
allowing_gaps <- function(formula, family) {
  formula <- if (inherits(formula, "bform")) formula else bf(formula)
  families <- rep_len(if (identical(class(family), "list")) family else list(family), length(response_forms(formula)))
  position <- 0
  map_responses(formula, function(form) {
    position <<- position + 1
    if (length(form$formula) < 3 || is.null(additions(form)[["mi"]])) return(form)
    form$family <- form$family %||% from_brms("validate_family")(families[[position]])
    if (!"mi" %in% form$family$ad) form$family[c("ad", "has_gaps")] <- list(c(form$family$ad, "mi"), TRUE)
    form
  })
}

with_gaps <- function(form, found) {
  if (isTRUE(form$family[["has_gaps"]]) && !is.null(additions(form)[["mi"]])) {
    found$gaps <- c(found$gaps, all.vars(form$formula[[2]][[2]]))
    found$is_native <- FALSE
  }
  form
}

additions <- function(form) {
  found <- list()
  if (call_name(form$formula[[2]]) == "|") map_calls(form$formula[[2]][[3]], function(x) found[[call_name(x)]] <<- x)
  found
}

# brms's R functions leave out the lower bound of a truncated count and the error in `mi(se)`, unlike its Stan model.
# With both cens() and trunc(), its density is not normalised.
has_other_density <- function(form) {
  added <- additions(form)
  length(added[["mi"]]) > 1 ||
    (!is.null(added[["trunc"]]) && (!is.null(added[["cens"]]) || from_brms("use_int")(form$family)))
}

# Columns that only phyloformula reads stay in the fit's data, and their missing values drop a row.
with_unused <- function(formula, names) {
  if (!length(names)) return(formula)
  map_responses(formula, function(form) {
    unused <- c(all.vars(attr(form$formula, "unused")), names)
    attr(form$formula, "unused") <- stats::reformulate(sprintf("`%s`", unused))
    form
  })
}

with_copies <- function(data, copies) {
  copies <- copies[copies %in% names(data)]
  if (length(copies)) data[names(copies)] <- lapply(copies, function(column) data[[column]])
  data
}
