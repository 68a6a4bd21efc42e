# Each peer's script runs in a folder with job.json and the case's files, and leaves record.json there.
d <- read.csv("data.csv")
set.seed(job$seed)
dir.create(job$compiled, showWarnings = FALSE)

# The CPU seconds of R itself, or of the programs that it runs.
own_seconds <- function(expression) sum(system.time(expression)[1:2])
child_seconds <- function(expression) sum(system.time(expression)[4:5])

summarise <- function(draws) posterior::summarise_draws(draws, "mean", "sd", "ess_bulk", "ess_tail", "rhat")

write_record <- function(...) jsonlite::write_json(list(...), "record.json", auto_unbox = TRUE, digits = NA, na = "null")

# The case's trees and matrices, as dense matrices by name.
dense_structures <- function() {
  files <- list.files(pattern = "[.](nwk|matrix)$")
  lapply(setNames(files, tools::file_path_sans_ext(files)), function(file) {
    if (endsWith(file, "nwk")) return(ape::vcv.phylo(ape::read.tree(file), corr = TRUE))
    as.matrix(read.csv(file, row.names = 1))
  })
}

# The sparse precision among the nodes of a tree or pedigree, or among independent levels if `name` is NA.
sparse_precision <- function(name, levels) {
  if (is.na(name)) {
    return(Matrix::sparseMatrix(seq_along(levels), seq_along(levels), x = 1, dimnames = list(levels, NULL)))
  }
  pedigree <- paste0(name, ".pedigree")
  if (file.exists(pedigree)) return(MCMCglmm::inverseA(read.csv(pedigree))$Ainv)
  tree <- ape::keep.tip(ape::read.tree(paste0(name, ".nwk")), levels)
  tree$node.label <- NULL
  # inverseA refuses zero-length branches and trees that round-off leaves not quite ultrametric.
  tree$edge.length <- pmax(tree$edge.length / max(ape::node.depth.edgelength(tree)), 1e-8)
  MCMCglmm::inverseA(tree, scale = FALSE)$Ainv
}

# For a term such as "host=H:flea", each row's level and the precision among the levels: a Kronecker product.
read_term <- function(term) {
  parts <- strsplit(strsplit(term, ":")[[1]], "=")
  columns <- lapply(parts, function(part) as.character(d[[part[1]]]))
  level <- do.call(paste, c(columns, sep = ":"))
  if (!grepl("=", term)) {
    return(list(level = level, precision = sparse_precision(NA, unique(level)), is_structured = FALSE))
  }
  factors <- Map(function(part, column) sparse_precision(part[2], unique(column)), parts, columns)
  precision <- Reduce(Matrix::kronecker, factors)
  pairs <- function(slow, fast) paste(rep(slow, each = length(fast)), fast, sep = ":")
  rownames(precision) <- Reduce(pairs, lapply(factors, rownames))
  list(level = level, precision = as(precision, "CsparseMatrix"), is_structured = TRUE)
}
