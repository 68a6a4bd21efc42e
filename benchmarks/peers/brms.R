# brms through CmdStan. Only Stan's own process is timed, and not R's writing or reading.
job <- jsonlite::fromJSON("job.json")
source(file.path(job$scripts, "job.R"))
library(brms)
# Models are kept between runs, unless the time to compile them is wanted.
options(brms.backend = "cmdstanr", cmdstanr_write_stan_file_dir = if (isTRUE(job$cold)) tempdir() else job$compiled)

# Precompiled headers are CmdStan's own default, which conda-forge's build turns off.
compiler <- list(cpp_options = list(PRECOMPILED_HEADERS = "true"))
call <- as.call(c(as.list(str2lang(job$call)), list(chains = 0, stan_model_args = compiler)))
compiling <- child_seconds(compiled <- eval(call, dense_structures()))
if (job$iter == 0) {
  write_record(compiling = compiling)
  quit()
}
seconds <- child_seconds(
  fit <- brm(fit = compiled, chains = job$chains, cores = 1, iter = job$iter, seed = job$seed, refresh = 0)
)
# What brms's summary() reports.
unreported <- "^(r_|s_|z|rcar|Ymi|Xme|Intercept|lp__|lprior|sdb_|hs_local)"
draws <- as_draws_array(fit, variable = grep(unreported, variables(fit), value = TRUE, invert = TRUE))
table <- summarise(draws)
# Constants, such as `disc`, have no ESS.
write_record(seconds = seconds, compiling = compiling, table = table[table$sd > 0, ])
