# Maximum likelihood with Laplace's approximation on the sparse precision, with standard errors.
job <- jsonlite::fromJSON("job.json")
source(file.path(job$scripts, "job.R"))
library(TMB)

source_file <- file.path(job$compiled, "laplace.cpp")
library_file <- dynlib(file.path(job$compiled, "laplace"))
template <- readLines(file.path(job$scripts, "laplace.cpp"))
if (!file.exists(library_file) || !identical(template, readLines(source_file))) {
  writeLines(template, source_file)
  compile(source_file, framework = "TMBad")
}
dyn.load(library_file)

terms <- lapply(job$terms, read_term)
sizes <- sapply(terms, function(term) nrow(term$precision))
incidence <- function(term) {
  columns <- match(term$level, rownames(term$precision))
  Matrix::sparseMatrix(seq_along(columns), columns, x = 1, dims = c(nrow(d), nrow(term$precision)))
}
frame <- model.frame(as.formula(job$fixed), d)
data <- list(
  y = model.response(frame), X = model.matrix(as.formula(job$fixed), frame), Z = do.call(cbind, lapply(terms, incidence)),
  Q = Matrix::bdiag(lapply(terms, function(term) term$precision)), term = rep(seq_along(terms), sizes) - 1L,
  family = match(job$family, c("gaussian", "bernoulli", "poisson")) - 1L
)
start <- list(b = numeric(ncol(data$X)), log_sd = numeric(length(terms)), log_sigma = 0, u = numeric(sum(sizes)))
seconds <- own_seconds({
  fixed <- if (job$family != "gaussian") list(log_sigma = factor(NA)) else list()
  objective <- MakeADFun(data, start, map = fixed, random = "u", DLL = "laplace", silent = TRUE)
  optimum <- nlminb(objective$par, objective$fn, objective$gr)
  hessian <- optimHess(optimum$par, objective$fn, objective$gr)
})
write_record(seconds = seconds, estimates = optimum$par, errors = sqrt(diag(solve(hessian))), message = optimum$message)
