# REML for effect sizes whose errors are correlated within studies, on sparse matrices. vcalc() is not timed.
job <- jsonlite::fromJSON("job.json")
source(file.path(job$scripts, "job.R"))
library(metafor)

V <- vcalc(sei^2, cluster = study, obs = effect, rho = 0.5, data = d)
seconds <- own_seconds(fit <- rma.mv(y, V, random = ~ 1 | study / effect, data = d, sparse = TRUE))
write_record(seconds = seconds, estimates = c(fit$beta, sqrt(fit$sigma2)))
