# One chain of MCMCglmm, as long as job$seconds allows. Its set-up is not timed, which a long chain would dilute.
job <- jsonlite::fromJSON("job.json")
source(file.path(job$scripts, "job.R"))

terms <- setNames(lapply(job$terms, read_term), paste0("term", seq_along(job$terms)))
d[names(terms)] <- lapply(terms, function(term) factor(term$level))
ginverse <- lapply(Filter(function(term) term$is_structured, terms), function(term) term$precision)
fixed <- as.formula(job$fixed)
responses <- d[all.vars(fixed[[2]])]
k <- ncol(responses)
is_binary <- job$family == "bernoulli"

# Parameter expansion, which mixes better than the default and is nearer to brms's priors.
variances <- sapply(responses, var, na.rm = TRUE)
expanded <- list(V = diag(k), nu = k, alpha.mu = rep(0, k), alpha.V = diag(pmax(6.25, variances), k))
residual <- if (is_binary) list(V = 1, fix = 1) else list(V = diag(variances / 4, k), nu = k - 0.998)
by_trait <- function(name) reformulate(paste0(if (k > 1) "us(trait):", name))

run <- function(iterations) {
  seconds <- own_seconds(fit <- MCMCglmm::MCMCglmm(
    fixed, random = by_trait(names(terms)), rcov = by_trait("units"), ginverse = ginverse, data = d,
    family = rep(if (is_binary) "threshold" else job$family, k), trunc = is_binary,
    prior = list(G = rep(list(expanded), length(terms)), R = residual),
    nitt = iterations, burnin = iterations %/% 10, thin = 1, verbose = FALSE
  ))
  list(fit = fit, seconds = seconds, iterations = iterations)
}

# The sds and correlations of each term, and then of the residuals.
scales <- function(covariances) {
  labels <- c(job$terms, if (!is_binary) "residual")
  do.call(cbind, lapply(seq_along(labels), function(term) {
    entry <- function(i, j) covariances[, (term - 1) * k^2 + (i - 1) * k + j, drop = FALSE]
    pairs <- which(upper.tri(diag(k)), arr.ind = TRUE)
    i <- pairs[, 1]
    j <- pairs[, 2]
    found <- cbind(sqrt(entry(1:k, 1:k)), entry(i, j) / sqrt(entry(i, i) * entry(j, j)))
    `colnames<-`(found, c(sprintf("sd_%s_%d", labels[term], 1:k), sprintf("cor_%s_%d_%d", labels[term], i, j)))
  }))
}

invisible(loadNamespace("MCMCglmm"))
setup <- run(1)$seconds
if (setup < 3) setup <- run(1)$seconds # the first call also loads methods
probe <- list(iterations = 2, seconds = setup)
while (probe$seconds - setup < job$seconds / 40) probe <- run(4 * probe$iterations)
chain <- run(max(20, round(probe$iterations * job$seconds / (probe$seconds - setup))))
draws <- posterior::as_draws_matrix(cbind(as.matrix(chain$fit$Sol), scales(as.matrix(chain$fit$VCV))))
write_record(seconds = chain$seconds - setup, setup = setup, iterations = chain$iterations, table = summarise(draws))
