# Runs the scripts in R, and records their data frames and posteriors in expected/.
# Usage, from this folder: Rscript record.R [scripts/NAME ...]
options(brms.backend = "cmdstanr", cmdstanr_write_stan_file_dir = Sys.getenv("STAN_CACHE", tempdir()))
icuSetCollate(locale = "en_US")
here <- getwd()
bundled <- normalizePath("../../phyloformula/datasets/data")

write_inputs <- function() {
  birds <- read.csv(file.path(bundled, "shorebird.csv"))
  tree <- ape::read.tree(file.path(bundled, "shorebird.nwk"))
  stored <- transform(birds, system = factor(Mat.syst, levels = c("PG", "MO", "none", "PA")))
  stored$z <- scale(log(stored$F.Mass))
  stored$Egg.Mass[3] <- NA
  helper <- compiler::cmpfun(function(x) x + 1)
  save(stored, helper, file = "inputs/shorebird.RData")
  saveRDS(ape::ladderize(ape::drop.tip(tree, 1:6)), "inputs/tree.rds")
  ape::write.nexus(c(ape::ladderize(tree), ape::compute.brlen(tree, tree$edge.length^0.9)), file = "inputs/trees.nex")
  saveRDS(table(birds$Mat.syst), "inputs/counts.rds")
  names(birds)[4] <- "egg mass (g)"
  write.csv2(birds, "inputs/semicolons.csv", row.names = FALSE)
}

write_odd_objects <- function() {
  sample <- ape::.compressTipLabel(ape::read.tree(text = "((a:1,b:1):1,c:2);((c:3,a:3):1,b:4);"))
  coded <- data.frame(f = factor(c("a", "b", "c")))
  contrasts(coded$f) <- contr.sum(3)
  inverse <- Matrix::Matrix(solve(ape::vcv(sample[[2]])), sparse = TRUE)
  helper <- compiler::cmpfun(eval(quote(function(x) x + 1), globalenv()))
  rows <- data.frame(o = ordered(c("lo", NA, "hi"), c("lo", "mid", "hi")), l = c(TRUE, NA, FALSE), s = c("é", NA, "NA"))[3:1, ]
  form <- y ~ x
  environment(form) <- globalenv()
  save(helper, form, inverse, sample, coded, rows, file = "inputs/odd.RData", compress = "xz")
}

code_of <- function(path) {
  lines <- readLines(path)
  if (endsWith(path, ".R")) return(lines)
  fences <- matrix(grep("^```", lines), nrow = 2)
  run <- which(!grepl("eval=FALSE", lines[fences[1, ]]))
  grep("^knitr::", lines[unlist(lapply(run, function(i) (fences[1, i] + 1):(fences[2, i] - 1)))], invert = TRUE, value = TRUE)
}

describe_vector <- function(x) list(values = as.vector(x), levels = levels(x), mode = mode(as.vector(x)))
describe_frame <- function(frame) lapply(frame, describe_vector)

describe_fit <- function(fit) {
  table <- posterior::summarise_draws(posterior::as_draws_array(fit, "^(b_|sd_|cor_|sigma)", regex = TRUE), "mean", "sd", "ess_bulk")
  list(nobs = nobs(fit), posterior = as.data.frame(table))
}

record <- function(path) {
  code <- code_of(path)
  folder <- tempfile()
  dir.create(folder)
  file.copy(list.files(c(bundled, "inputs"), full.names = TRUE), folder)
  setwd(folder)
  on.exit(setwd(here))
  variables <- new.env()
  variables$source <- function(file) sys.source(file, variables)
  eval(parse(text = code), variables)
  variables <- as.list(variables, sorted = TRUE)
  frames <- Filter(function(x) is.data.frame(x) && !inherits(x, c("brmsprior", "draws")), variables)
  vectors <- Filter(function(x) is.atomic(x) && length(x) < 400, variables)
  result <- list(frames = lapply(frames, describe_frame), vectors = lapply(vectors, describe_vector), fits = lapply(Filter(brms::is.brmsfit, variables), describe_fit))
  target <- file.path(here, "expected", sub("\\.[^.]*$", ".json", basename(path)))
  jsonlite::write_json(result, target, digits = 12, na = "null", null = "null")
}

if (!file.exists("inputs/trees.nex")) write_inputs()
if (!file.exists("inputs/odd.RData")) write_odd_objects()
paths <- commandArgs(TRUE)
for (path in if (length(paths)) paths else list.files("scripts", full.names = TRUE)) try(record(path))
