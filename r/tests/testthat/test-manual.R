test_that("the tutorial in R runs, and gives the numbers that it states", {
  root <- normalizePath(test_path("..", "..", ".."))
  page <- paste(readLines(file.path(root, "docs", "tutorial-r.md")), collapse = "\n")
  blocks <- regmatches(page, gregexpr("(?s)```r\n\\K.*?(?=```)", page, perl = TRUE))[[1]]
  session <- new.env()
  before <- setwd(root)
  on.exit(setwd(before))
  quietly(eval(parse(text = blocks), session))

  expect_lt(abs(mean(session$percent) + 17), 1)
  expect_lt(abs(session$ranking[2, "elpd_diff"] + 43), 1.5)
  expect_lt(abs(signal(session$fit)$Estimate[1] - 0.96), 0.01)
})
