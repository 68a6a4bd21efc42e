# Maximum likelihood with Laplace's approximation. glmmTMB takes a tree only as a dense matrix, through propto().
job <- jsonlite::fromJSON("job.json")
source(file.path(job$scripts, "job.R"))
library(glmmTMB)

A <- dense_structures()$A
if (!is.null(A)) d <- transform(d, phylo = factor(phylo, rownames(A)), everything = factor(1))
seconds <- own_seconds(fit <- glmmTMB(as.formula(job$formula), d, family = job$family))
write_record(seconds = seconds, estimates = fit$fit$par, message = fit$fit$message)
