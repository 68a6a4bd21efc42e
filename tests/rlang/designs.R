# Rewrites brms's answers in designs.json for the formulas listed there. Run it in this folder.
suppressMessages(library(brms))
d <- read.csv("../conformance/design.csv")
d$o <- factor(d$o, c("low", "mid", "high"), ordered = TRUE)
d$f <- factor(d$f, c("low", "mid", "high"))
d$uo <- factor(d$uo, c("p", "q", "r"), ordered = TRUE)
d$un <- factor(d$un, c("p", "q", "r"))

answer <- function(formula) {
  X <- suppressWarnings(make_standata(as.formula(formula), d)$X)
  # A weighted sum stands for each column, to keep the file small.
  list(formula = formula, rows = nrow(X), columns = I(colnames(X)), sums = I(unname(colSums(X * sqrt(seq_len(nrow(X)))))))
}
lines <- sapply(jsonlite::fromJSON("designs.json")$formula, function(f) jsonlite::toJSON(answer(f), auto_unbox = TRUE, digits = I(12)))
writeLines(c("[", paste(lines, collapse = ",\n"), "]"), "designs.json")
