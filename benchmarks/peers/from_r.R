# Usage: Rscript from_r.R brms|phyloformula CALL, in a folder with data.csv and A.nwk. Writes record.json.
arguments <- commandArgs(TRUE)
library(brms)
options(mc.cores = 1, brms.backend = "cmdstanr")
call <- str2lang(arguments[2])
call$seed <- 1
if (arguments[1] == "phyloformula") {
  library(phyloformula)
} else {
  # Precompiled headers are CmdStan's own default, which conda-forge's build turns off.
  call$stan_model_args <- list(cpp_options = list(PRECOMPILED_HEADERS = "true"))
}
d <- read.csv("data.csv")
A <- ape::vcv.phylo(ape::read.tree("A.nwk"), corr = TRUE)
print(table <- summary(eval(call)))

ess <- rbind(table$fixed, table$random$phylo)[c("Bulk_ESS", "Tail_ESS")]
jsonlite::write_json(list(ESS = min(ess)), "record.json", auto_unbox = TRUE)
