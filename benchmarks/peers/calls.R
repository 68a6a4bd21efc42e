# The CPU seconds of brms's and ape's calls, on nine tips in ten. The fit includes compiling.
job <- jsonlite::fromJSON("job.json")
source(file.path(job$scripts, "job.R"))
library(ape)
library(brms)
options(brms.backend = "cmdstanr")
png(tempfile())

A <- dense_structures()$A
tree <- read.tree("A.nwk")
newick <- readLines("A.nwk")
is_new <- seq_len(nrow(d)) %% 10 == 1
new <- d[is_new, ]
d <- d[!is_new, ]
compiler <- list(cpp_options = list(PRECOMPILED_HEADERS = "true"))
model <- as.call(c(as.list(str2lang(job$call)), list(seed = job$seed, refresh = 0, stan_model_args = compiler)))
seconds <- function(code) sum(system.time(eval(str2lang(code), globalenv()))[-3])
do.call(write_record, lapply(c(fit = "fit <- eval(model)", job$calls), seconds))
