# Hands a model to Python: what brms and R make of the formula, the data and the priors.

PRIOR_COLUMNS <- c("prior", "class", "coef", "group", "resp", "dpar", "nlpar", "lb", "ub")
# brms names the priors of correlations after their Cholesky factors.
CHOLESKY_CLASSES <- c(cor = "L", rescor = "Lrescor", corme = "Lme")

# Returns the stand-in with its `shell`, a brmsfit without draws. `request` is described in brm.R.
with_shell <- function(request) {
  data <- request$data[[1]]
  data2 <- request$data2[[1]]
  attempt <- function(rename) {
    model <- stand_in(request$formula, data, data2, rename)
    # Python checks the priors too, and knows the classes that brms lacks.
    prior <- merged_priors(request)
    if (!model$is_native) attr(prior, "allow_invalid_prior") <- TRUE
    filled <- data
    for (name in model$gaps) filled[[name]][is.na(data[[name]])] <- data[[name]][which.min(xtfrm(data[[name]]))]
    model$shell <- brms::brm(
      model$formula, with_copies(filled, model$copies),
      prior = prior, data2 = c(data2, model$placeholders), knots = request$knots, sample_prior = request$sample_prior,
      empty = TRUE, backend = "rstan", algorithm = "sampling", threads = NULL, opencl = NULL, file_refit = "never"
    )
    for (name in model$gaps) model$shell$data[is.na(data[rownames(model$shell$data), name]), name] <- NA
    model
  }
  if (!length(groups_with_several_covariances(request$formula))) return(attempt(FALSE))
  tryCatch(attempt(FALSE), error = function(error) attempt(TRUE))
}

# Returns the new priors with the earlier ones that they do not replace. brms drops those that lost their parameter.
merged_priors <- function(request) {
  prior <- request$prior %||% empty_prior()
  if (!NROW(request$earlier_prior)) return(prior)
  prior <- rbind(prior, request$earlier_prior)
  is_correlation <- prior$class %in% names(CHOLESKY_CLASSES)
  prior$class[is_correlation] <- CHOLESKY_CLASSES[prior$class[is_correlation]]
  structure(prior[!duplicated(prior), ], allow_invalid_prior = TRUE)
}

# Returns Python's `model`, and the expressions that only R can compute, as they must be `computed` for new data.
python_model <- function(request, stand_in) {
  formula <- request$formula
  text <- formula_text(formula)
  names <- formula_names(formula)
  tables <- lapply(request$data, function(data) with_group_labels(data[intersect(names(data), names)], stand_in$shell))
  texts <- unlist(python("expressions", formula = text, columns = as_strings(names(tables[[1]]))))
  expressions <- lapply(texts, str2lang)
  values <- Map(function(table, data2) evaluate_all(expressions, table, data2, formula), tables, recycled(request))
  frames <- c(list(stand_in$shell$data), lapply(request$data[-1], model_frame, stand_in = stand_in))
  data_sets <- Map(function(table, values, frame, is_first) {
    rows <- match(rownames(frame), rownames(table))
    list(
      table = encode_table(table), values = lapply(values, encode_column), rows = as.array(sort(rows) - 1L),
      bases = smooth_bases(stand_in$shell, if (!is_first) frame[order(rows), , drop = FALSE])
    )
  }, tables, values, frames, seq_along(tables) == 1)
  built <- python(
    "build",
    formula = text, data_sets = unname(data_sets), data2 = covariances(request, stand_in),
    cov_ranef = as_strings(names(formula$cov_ranef)),
    contrasts = special_contrasts(texts, values[[1]], stand_in$shell$data, data_sets[[1]]$rows + 1L),
    prior = encode_priors(request$prior), earlier_prior = encode_priors(request$earlier_prior)
  )
  computed <- unlist(built$computed)
  calls <- Map(stats::makepredictcall, values[[1]][computed], expressions[computed])
  list(model = built$model, computed = stats::setNames(calls, texts[computed]))
}

recycled <- function(request) rep_len(request$data2, length(request$data))

evaluate_all <- function(expressions, data, data2, formula) {
  scope <- list2env(as.list(data2), parent = environment(response_forms(formula)[[1]]$formula) %||% globalenv())
  lapply(expressions, function(expression) {
    # brms has given any warning already.
    value <- suppressWarnings(eval(expression, data, scope))
    if (NROW(value) == 1 && is.null(dim(value))) rep(value, nrow(data)) else value
  })
}

model_frame <- function(data, stand_in) {
  shell <- stand_in$shell
  from_brms("validate_data")(with_copies(data, stand_in$copies), brmsterms(shell$formula), data2 = shell$data2)
}

# Dates, and numbers that R prints as 1e+05, must have the same labels on both sides when they are groups.
with_group_labels <- function(data, shell) {
  for (name in intersect(group_columns(shell), names(data))) {
    x <- data[[name]]
    is_number <- !is.factor(x) && typeof(x) %in% c("double", "integer")
    if (is_number && (is.object(x) || any(as.character(x) != sprintf("%.15g", as.double(x)), na.rm = TRUE))) {
      data[[name]] <- factor(x)
    }
  }
  data
}

group_columns <- function(fit) {
  groups <- as.character(unlist(lapply(fit$ranef$gcall, `[[`, "groups")))
  c(unlist(strsplit(groups, ":", fixed = TRUE)), area_columns(fit$formula))
}

area_columns <- function(formula) {
  unlist(lapply(find_calls(formula, "car"), function(x) all.vars(match.call(car, x)$gr)))
}

# Returns the contrasts that are not R's defaults, whether they are attached to a factor or set in options().
special_contrasts <- function(texts, values, frame, rows) {
  found <- Map(function(text, value) {
    if (!is.factor(value) && !is.character(value) && !is.logical(value) || NCOL(value) > 1) return(NULL)
    x <- frame[[gsub("^`|`$", "", text)]] %||% value[rows, drop = TRUE]
    x <- if (is.logical(x)) factor(x, c(FALSE, TRUE)) else as.factor(x)
    default <- if (is.ordered(x)) "contr.poly" else "contr.treatment"
    is_default <- is.null(attr(x, "contrasts")) && getOption("contrasts")[[1 + is.ordered(x)]] == default
    if (is_default || nlevels(x) < 2) return(NULL)
    used <- as.matrix(stats::contrasts(x))
    usual <- get(default, asNamespace("stats"))(levels(x))
    if (identical(colnames(used), colnames(usual)) && isTRUE(all.equal(c(used), c(usual)))) return(NULL)
    list(
      expression = text, levels = as_strings(levels(x)), matrix = matrix(as.double(used), nrow(used)),
      suffixes = as_strings(colnames(used) %||% as.character(seq_len(ncol(used))))
    )
  }, texts, values)
  unname(Filter(Negate(is.null), found))
}

# Returns mgcv's columns for each curve, in the data's order, under the keys of phyloformula/terms/smooth_mgcv.py.
smooth_bases <- function(shell, newdata = NULL, ...) {
  if (!length(find_calls(shell$formula, c("s", "t2")))) return(NULL)
  columns <- standata(shell, newdata = newdata, re_formula = NA, internal = TRUE, check_response = FALSE, ...)
  bases <- list()
  for (name in grep("^Xs(_|$)", names(columns), value = TRUE)) {
    predictor <- sub("^Xs", "", name)
    curves <- attr(columns[[name]], "smcols")
    for (curve in seq_along(curves)) {
      count <- columns[[paste0("nb", predictor, "_", curve)]]
      penalised <- columns[sprintf("Zs%s_%d_%d", predictor, curve, seq_len(count))]
      blocks <- c(list(columns[[name]][, curves[[curve]], drop = FALSE]), penalised)
      bases[sprintf("mgcv%s %d %d", predictor, curve, 0:count)] <- lapply(blocks, function(block) {
        matrix(as.double(block), nrow(block))[attr(columns, "old_order") %||% TRUE, , drop = FALSE]
      })
    }
  }
  bases
}

covariance_names <- function(formula) {
  arguments <- c(
    lapply(find_calls(formula, c("gr", "mm", "se")), function(x) x[["cov"]]),
    lapply(find_calls(formula, c("fcor", "car")), function(x) x[["M"]] %||% x[[2]])
  )
  quoted <- unlist(Filter(is.character, arguments))
  unique(c(unlist(lapply(arguments, all.vars)), quoted, names(formula$cov_ranef)))
}

# Returns Python's data2. An entry that differs between the data sets becomes a list, with one for each.
covariances <- function(request, stand_in) {
  given <- lapply(request$data2, function(data2) c(request$formula$cov_ranef, data2))
  positional <- unlist(lapply(find_calls(stand_in$formula, "fcor"), all.vars))
  names <- intersect(covariance_names(request$formula), names(given[[1]]))
  found <- lapply(stats::setNames(nm = names), function(name) {
    values <- lapply(given, `[[`, name)
    if (name %in% positional) values <- lapply(values, function(matrix) unname(as.matrix(matrix)))
    encode_data2(if (all(vapply(values, identical, NA, values[[1]]))) values[[1]] else values)
  })
  if (length(found)) found
}

# Returns data2 with each tree, pedigree or precision as the covariance matrix that brms needs.
as_matrices <- function(data2, formula) {
  for (name in intersect(covariance_names(formula), names(data2))) {
    if (is_plain_matrix(data2[[name]])) next
    value <- encode_data2(data2[[name]])
    if (is.null(value[["r_kind"]])) refuse("brms takes one matrix as data2$", name, ", and not several trees.")
    dense <- python("dense_matrix", name = name, value = value)
    data2[[name]] <- structure(dense$values, dimnames = rep(list(unlist(dense$labels)), 2))
  }
  data2
}

# The blank rows of a table from default_prior() say nothing, unless they stand for a whole class.
encode_priors <- function(prior) {
  table <- as.data.frame(prior %||% empty_prior())[PRIOR_COLUMNS]
  table[is.na(table)] <- ""
  says_something <- nzchar(table$prior) | nzchar(table$lb) | nzchar(table$ub)
  is_default <- (prior$source %||% character()) %in% c("default", "(vectorized)")
  encode_table(table[says_something | !is_default | !nzchar(paste0(table$coef, table$group)), ])
}

# Returns Python's table of priors as a brmsprior, with the attributes that brms gave the shell's.
priors_used <- function(columns, shell) {
  table <- list2DF(lapply(columns, function(column) as.character(unlist(column))))
  is_correlation <- table$class %in% names(CHOLESKY_CLASSES)
  table$class[is_correlation] <- CHOLESKY_CLASSES[table$class[is_correlation]]
  table$prior <- sub("^lkj(_corr)?\\(", "lkj_corr_cholesky(", table$prior)
  table$tag <- character(nrow(table))
  table <- table[order(table$class, table$group, table$resp, table$dpar, table$nlpar, table$coef), names(shell$prior)]
  kept <- attributes(shell$prior)
  kept$row.names <- seq_len(nrow(table))
  kept$allow_invalid_prior <- NULL
  attributes(table) <- kept
  table
}
