# The simulated data and brms's answers that the Python tests use too.
conformance <- function(name) normalizePath(test_path("..", "..", "..", "tests", "conformance", name))
labelled <- function(name) as.matrix(read.csv(conformance(name), row.names = 1, check.names = FALSE))

d <- read.csv(conformance("d.csv"))
d$yord <- ordered(d$yord)
d$xord <- ordered(d$xord)
A <- labelled("A.csv")
S <- labelled("S.csv")
tree <- ape::read.tree(conformance("tree.nwk"))
species <- d[!duplicated(d$phylo), ]
rownames(species) <- NULL

grDevices::pdf(NULL)
options(mc.cores = 1)

# Short chains are warned about, and a test must never fall to Stan unnoticed.
quietly <- function(code) {
  withCallingHandlers(
    code,
    warning = function(w) if (grepl("R-hat|Rhat|ESS|refits|divergen", conditionMessage(w))) invokeRestart("muffleWarning"),
    message = function(m) {
      if (grepl("so brms will", conditionMessage(m))) stop(conditionMessage(m), call. = FALSE)
      invokeRestart("muffleMessage")
    }
  )
}

quick <- function(formula, data = d, ...) {
  quietly(brm(formula, data, ..., chains = 1, iter = 400, seed = 1, refresh = 0))
}

delayedAssign("phylo_fit", brm(
  y ~ x + f + (1 | gr(phylo, cov = A)), d,
  data2 = list(A = A), prior = prior(normal(0, 1), b), seed = 1, refresh = 0
))

# Returns the fit as a session without this package's methods would read it.
plain <- function(fit) structure(fit, class = "brmsfit")

# Returns the fit after it is saved and opened in Python.
in_python <- function(fit) {
  path <- tempfile(fileext = ".pfit")
  save_fit(fit, path)
  call_function("load", path)
}

through_rds <- function(x) {
  path <- tempfile(fileext = ".rds")
  saveRDS(x, path, compress = FALSE)
  readRDS(path)
}

estimates <- function(table) unname(table[, "Estimate"])

predicted_by <- function(python_fit, newdata) python_fit$fitted(newdata = newdata)$Estimate
