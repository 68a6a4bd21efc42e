# Writes emmeans.json: emmeans's answers for a few made-up draws. Run it from the repository's root.
library(emmeans)
d <- read.csv("tests/conformance/d.csv", stringsAsFactors = TRUE)
d$island <- as.logical(d$island)
formula <- ~ ycat * island + log(w) * ycat + x * ybin + I(x^2) + factor(time) + offset(log(n))
columns <- colnames(model.matrix(formula, d))
set.seed(1)
draws <- matrix(round(rnorm(3 * length(columns), 0, 0.3), 3), 3, dimnames = list(NULL, columns))
grid <- function(...) qdrg(formula, d, mcmc = draws, link = "log", ...)
record <- function(result) {
  list(labels = lapply(result@grid[names(result@levels)], as.character), draws = unname(as.matrix(as.mcmc.emmGrid(result))))
}
means <- emmeans(grid(), ~ ycat | island)
answers <- list(
  overall = record(emmeans(grid(), ~1)),
  means = record(means),
  two_values = record(emmeans(grid(), ~ybin)),
  at = record(emmeans(grid(at = list(w = c(1, 2), x = c(-1, 0, 3), time = c(1, 2))), ~ w * ycat)),
  response = record(regrid(means)),
  pairs = record(pairs(means)),
  crossed = record(pairs(emmeans(grid(), ~ ycat * ybin))),
  reversed = record(contrast(means, "revpairwise")),
  control = record(contrast(means, "trt.vs.ctrl")),
  consecutive = record(contrast(means, "consec")),
  response_pairs = record(pairs(regrid(means)))
)
jsonlite::write_json(list(columns = columns, draws = unname(draws), answers = answers), "tests/prediction/emmeans.json", digits = 12)
