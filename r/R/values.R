# Values on their way to Python and back, as the plain lists of phyloformula/r_bridge/values.py and results.py.
# reticulate's own conversion of data frames loses missing text and integers, and the labels of matrices.

encoded <- function(kind, ...) list(r_kind = kind, ...)

as_numbers <- function(x) as.array(as.double(x))

# A list with names would become a dict, and one of length 1 must stay a list.
as_strings <- function(x) as.list(as.character(x))

# Text becomes a factor here, so that its levels sort as this session of R sorts them.
encode_column <- function(x) {
  if (NCOL(x) > 1) {
    names <- colnames(x) %||% character(ncol(x))
    names[!nzchar(names)] <- which(!nzchar(names))
    return(encoded("columns", values = matrix(as.double(x), nrow(x)), names = as_strings(names)))
  }
  if (is.character(x)) x <- factor(x)
  if (is.factor(x)) {
    codes <- as.integer(x) - 1L
    codes[is.na(codes)] <- -1L
    levels <- replace(levels(x), is.na(levels(x)), "NA")
    return(encoded("factor", codes = as.array(codes), levels = as_strings(levels), ordered = is.ordered(x)))
  }
  if (is.logical(x)) encoded("logical", values = as_numbers(x)) else as_numbers(x)
}

# Matrix columns are left out: they reach a model as expressions that R computes.
encode_table <- function(data) {
  data <- as.data.frame(data)
  rows <- attr(data, "row.names")
  columns <- Filter(function(x) is.atomic(x) && NCOL(x) == 1, as.list(data))
  encoded(
    "table",
    names = as_strings(names(columns)), columns = unname(lapply(columns, encode_column)),
    rows = if (is.character(rows)) as_strings(rows) else as.array(rows)
  )
}

encode_tree <- function(tree) {
  count <- length(tree$tip.label) + tree$Nnode
  parent <- rep(-1L, count)
  parent[tree$edge[, 2]] <- as.integer(tree$edge[, 1]) - 1L
  length <- rep(NaN, count)
  length[tree$edge[, 2]] <- tree$edge.length %||% NaN
  labels <- c(tree$tip.label, tree$node.label %||% character(tree$Nnode))
  labels[is.na(labels)] <- ""
  encoded("tree", parent = as.array(parent), length = as.array(length), labels = as_strings(labels))
}

encode_matrix <- function(x) {
  x <- as.matrix(x)
  labels <- rownames(x) %||% colnames(x)
  # As in brms, the row names of a square matrix count for its columns too.
  columns <- if (nrow(x) == ncol(x)) labels else colnames(x)
  encoded(
    "matrix",
    values = matrix(as.double(x), nrow(x)),
    rows = if (!is.null(labels)) as_strings(labels), columns = if (!is.null(columns)) as_strings(columns)
  )
}

trees_of <- function(trees) {
  # A multiPhylo may hold its tips' labels once, for all trees.
  lapply(unname(unclass(trees)), function(tree) {
    tree$tip.label <- attr(trees, "TipLabel") %||% tree$tip.label
    tree
  })
}

is_square_table <- function(x) nrow(x) == ncol(x) && all(vapply(x, is.numeric, NA))

is_plain_matrix <- function(x) is.matrix(x) || inherits(x, "Matrix") || (is.data.frame(x) && is_square_table(x))

encode_data2 <- function(x) {
  if (inherits(x, "phyloformula_structure")) return(unclass(x))
  if (inherits(x, "phylo")) return(encode_tree(x))
  if (inherits(x, "multiPhylo")) return(lapply(trees_of(x), encode_tree))
  if (is.matrix(x) && nrow(x) != ncol(x)) x <- as.data.frame(x)
  if (is_plain_matrix(x)) return(encode_matrix(x))
  if (is.data.frame(x)) return(if (ncol(x) > 2) unclass(as_pedigree(x)) else encode_table(x))
  if (is.list(x)) return(unname(lapply(x, encode_data2)))
  refuse("A covariance in data2 must be a matrix, a phylo, a multiPhylo or a pedigree, not ", class(x)[1], ".")
}

as_pedigree <- function(table, id = 1, dam = 2, sire = 3) {
  table <- as.data.frame(table)
  columns <- lapply(list(id = id, dam = dam, sire = sire), function(column) {
    if (!column %in% c(names(table), seq_along(table))) refuse("The pedigree has no column '", column, "'.")
    as.character(table[[column]])
  })
  structure(encoded("pedigree", table = encode_table(columns)), class = "phyloformula_structure")
}

as_precision <- function(matrix, labels = rownames(matrix)) {
  if (length(labels) != nrow(matrix)) refuse("A precision matrix needs row names, or one label for each row.")
  cells <- methods::as(methods::as(Matrix::Matrix(matrix, sparse = TRUE), "generalMatrix"), "TsparseMatrix")
  structure(
    encoded(
      "precision",
      rows = as.array(cells@i), columns = as.array(cells@j), values = as_numbers(cells@x),
      labels = as_strings(labels)
    ),
    class = "phyloformula_structure"
  )
}

# An argument of any method. Whole numbers become Python's integers, since R users write 10 for 10L.
encode_argument <- function(x) {
  if (is_ours(x)) return(python_fit(x))
  if (is.brmsfit(x)) refuse("This needs a fit that phyloformula sampled, and brms sampled this one.")
  if (inherits(x, "phyloformula_object")) return(python_object(x))
  if (inherits(x, c("phylo", "multiPhylo", "phyloformula_structure"))) return(encode_data2(x))
  if (inherits(x, "bform")) return(formula_text(x))
  if (inherits(x, "family")) return(family_text(from_brms("validate_family")(x)))
  if (is.brmsprior(x)) return(encode_priors(x))
  if (is.language(x)) return(as_text(x))
  if (is.data.frame(x)) return(encode_table(x))
  if (is.matrix(x) || inherits(x, "Matrix")) return(encode_matrix(x))
  if (is.factor(x)) x <- as.character(x)
  if (is.numeric(x) && isTRUE(all(x == round(x) & abs(x) < 2^31))) storage.mode(x) <- "integer"
  if (is.list(x)) return(lapply(x, encode_argument))
  if (length(x) == 1 && is.null(names(x))) return(if (is.na(x)) "NA" else x)
  if (!is.null(x)) as.list(x)
}

decode <- function(x) {
  if (!is.list(x)) return(x)
  if (is.null(x[["r_kind"]])) {
    items <- lapply(x, decode)
    is_vector <- length(items) && all(vapply(items, function(item) is.atomic(item) && length(item) == 1, NA))
    return(if (is_vector && length(unique(lapply(items, mode))) == 1) unlist(items) else items)
  }
  switch(x$r_kind,
    number = replace(as.vector(x$values), is.nan(x$values), NA),
    logical = as.logical(x$values),
    text = c(NA, as.character(unlist(x$labels)))[x$codes + 2],
    page = structure(x$text, class = "phyloformula_text"),
    table = decode_table(x),
    array = decode_array(x),
    figure = structure(list(figure = x$object), class = "phyloformula_figure"),
    object = structure(list(box = x$box, text = x$text, fields = x$fields), class = "phyloformula_object")
  )
}

decode_table <- function(x) {
  table <- list2DF(stats::setNames(lapply(x$columns, decode), unlist(x$names)))
  if (length(x$rows)) rownames(table) <- unlist(x$rows)
  table
}

decode_array <- function(x) {
  if (length(dim(x$values)) < 2) return(stats::setNames(as.vector(x$values), unlist(x$labels, use.names = FALSE)))
  structure(x$values, dimnames = if (length(x$labels)) lapply(x$labels, unlist))
}
