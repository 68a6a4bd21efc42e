# Usage: Rscript peer.R job.json. Prints nothing; writes its results to job$out.
job <- jsonlite::fromJSON(commandArgs(TRUE)[1])
d <- read.csv(job$data)
if (!is.null(job$tree)) tree <- ape::read.tree(job$tree)

record <- function(draws, seconds, ...) {
  table <- posterior::summarise_draws(draws, "mean", "sd", "ess_bulk", "rhat")
  list(seconds = seconds, table = table[!is.na(table$ess_bulk), ], ...)
}

processor_seconds <- function(expression, parts = c(1, 2, 4, 5)) sum(system.time(expression)[parts])

brm_call <- function(...) {
  library(brms)
  options(brms.backend = "cmdstanr")
  if (!is.null(job$tree)) A <<- ape::vcv.phylo(tree, corr = TRUE)
  S <<- as.matrix(read.csv(job$spatial, row.names = 1))
  # Precompiled headers are CmdStan's own default, which conda-forge's build turns off.
  compiler <- list(cpp_options = list(PRECOMPILED_HEADERS = "true"))
  as.call(c(as.list(str2lang(job$call)), list(..., refresh = 0, silent = 2, stan_model_args = compiler)))
}

run_calls <- function() {
  library(ape)
  png(tempfile())
  call <- brm_call(cores = 2, seed = 1)
  newick <- readLines(job$tree, warn = FALSE)
  is_new <- seq_len(nrow(d)) %% 10 == 1
  new <- d[is_new, ]
  d <- d[!is_new, ]
  scope <- environment()
  lapply(c(fit = "fit <- eval(call)", job$calls), function(code) system.time(eval(str2lang(code), scope))[["elapsed"]])
}

run_brms <- function() {
  call <- brm_call(chains = job$chains, cores = 1, iter = 10)
  compiling <- processor_seconds(compiled <- suppressWarnings(eval(call)))
  iter <- if (is.null(job$iter)) 2000 else job$iter
  lapply(job$seeds, function(seed) {
    # Only Stan's own process is counted, and not R's reading of its output.
    seconds <- processor_seconds(
      fit <- update(compiled, seed = seed, chains = job$chains, iter = iter, warmup = iter / 2, refresh = 0), 4:5
    )
    record(as_draws_array(fit, variable = "^(b_|sd_|sigma)", regex = TRUE), seconds, whole = compiling + seconds)
  })
}

run_mcmcglmm <- function() {
  binary <- job$family == "threshold"
  tree$node.label <- NULL
  # inverseA refuses zero-length branches and trees that round-off leaves not quite ultrametric.
  tree$edge.length <- pmax(tree$edge.length, 1e-8) / max(ape::node.depth.edgelength(tree))
  inverse <- MCMCglmm::inverseA(tree, scale = FALSE)$Ainv
  prior <- list(
    G = list(list(V = 1, nu = 1, alpha.mu = 0, alpha.V = 6.25)),
    R = if (binary) list(V = 1, fix = 1) else list(V = 1, nu = 0.002)
  )
  lapply(job$seeds, function(seed) {
    set.seed(seed)
    seconds <- processor_seconds(fit <- MCMCglmm::MCMCglmm(
      as.formula(job$fixed), random = ~phylo, ginverse = list(phylo = inverse), data = d, family = job$family,
      prior = prior, nitt = job$iterations, burnin = job$iterations %/% 10, thin = 1, verbose = FALSE, trunc = binary
    ))
    record(posterior::as_draws_matrix(cbind(unclass(fit$Sol), sqrt(unclass(fit$VCV)))), seconds)
  })
}

runs <- suppressMessages(switch(job$peer, brms = run_brms(), mcmcglmm = run_mcmcglmm(), calls = run_calls()))
jsonlite::write_json(runs, job$out, auto_unbox = TRUE, digits = NA)
