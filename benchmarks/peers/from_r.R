# Usage: Rscript from_r.R brms|phyloformula CALL CORES, in a folder with data.csv and tree.nwk. Writes timings.json.
arguments <- commandArgs(TRUE)
library(brms)
options(mc.cores = as.integer(arguments[3]), brms.backend = "cmdstanr")
call <- str2lang(arguments[2])
call$seed <- 1
if (arguments[1] == "phyloformula") {
  library(phyloformula)
  # Every session pays for starting Python and loading rstan once. They are timed apart from the hand-over.
  starting <- system.time(phyloformula:::bridge(), gcFirst = FALSE)[["elapsed"]]
} else {
  # Precompiled headers are CmdStan's own default, which conda-forge's build turns off.
  call$stan_model_args <- list(cpp_options = list(PRECOMPILED_HEADERS = "true"))
}
d <- read.csv("data.csv")
A <- ape::vcv.phylo(ape::read.tree("tree.nwk"), corr = TRUE)
fitting <- system.time(fit <- eval(call), gcFirst = FALSE)[["elapsed"]]
print(table <- summary(fit))

timings <- list(ESS = min(table$fixed$Bulk_ESS, table$random$phylo$Bulk_ESS))
if (arguments[1] == "phyloformula") {
  in_python <- sum(call_method(fit, "timings"))
  timings <- c(timings, list(starting = starting, "in Python" = in_python, "handing over" = fitting - in_python))
}
jsonlite::write_json(timings, "timings.json", auto_unbox = TRUE)
