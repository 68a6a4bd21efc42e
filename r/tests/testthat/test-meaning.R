# With flat priors, the posterior means of a linear model are lm()'s estimates.
expect_like_lm <- function(formula, data) {
  fit <- quietly(brm(formula, data, chains = 2, seed = 1, refresh = 0))
  reference <- lm(formula, data)
  expect_setequal(rownames(fixef(fit)), colnames(standata(fit)$X))
  expect_lt(max(abs(estimates(fitted(fit)) - fitted(reference)) / predict(reference, se.fit = TRUE)$se.fit), 0.15)
  invisible(fit)
}

test_that("levels keep R's order, and digits in text are levels", {
  data <- transform(d, f = factor(f, c("water", "unused", "aerial", "ground")), code = as.character(as.integer(xord)))
  fit <- expect_like_lm(y ~ f + code + island + xord:x, data)
  expect_equal(rownames(fixef(fit))[2:4], c("faerial", "fground", "code2"))
})

test_that("contrasts attached to a factor or set in options() are used", {
  data <- transform(d, f = factor(f), h = factor(h))
  contrasts(data$f) <- cbind(up = c(-1, 0, 1), mid = c(-1, 2, -1))
  fit <- expect_like_lm(y ~ f * x, data)
  expect_equal(rownames(fixef(fit))[2:3], c("fup", "fmid"))
  expect_equal(predicted_by(in_python(fit), d[1:5, ]), estimates(fitted(fit))[1:5])
  expect_equal(rownames(fixef(quietly(update(fit, . ~ f, refresh = 0))))[2:3], c("fup", "fmid"))

  old <- options(contrasts = c("contr.sum", "contr.poly"))
  on.exit(options(old))
  expect_equal(rownames(fixef(expect_like_lm(y ~ f + island + factor(time), d)))[2:4], c("f1", "f2", "island1"))
  expect_true("sd_f__h1" %in% variables(quick(y ~ f + (h | f))))
})

test_that("the user's functions are computed by R, even one that has the name of ours", {
  bend <- function(x) pmax(x, 0)^2
  log <- function(x) base::log(x + 10)
  fit <- expect_like_lm(log(ypos) ~ bend(x) * island + poly(z, w, degree = 2) + offset(pnorm(z)), d)
  expect_true("b_bendx:islandTRUE" %in% variables(fit))
  expect_equal(call_method(fit, "fitted", newdata = d[1:3, ])$Estimate, estimates(fitted(fit))[1:3])
  expect_error(predicted_by(in_python(fit), d), "bend(x)", fixed = TRUE)
  expect_error(in_python(fit)$slopes("z"), "Only R can compute")
})

test_that("expressions that Python computes alike stay in the saved formula", {
  data <- transform(d, x = replace(x, 1:3, NA), f = replace(f, 4, NA), island = replace(island, 5, NA), n = replace(n, 6, NA))
  expect_warning(fit <- expect_like_lm(y ~ scale(w) + poly(z, 2) + x + f + island + n, data), "Rows containing NAs")
  expect_equal(predicted_by(in_python(fit), d[7:9, ]), estimates(fitted(fit))[1:3])
})

test_that("brms decides which rows are dropped", {
  expect_warning(fit <- quick(y ~ scale(z) + ifelse(is.na(xm), 0, xm)), "Rows containing NAs")
  expect_equal(nobs(fit), sum(!is.na(d$xm)))
})

test_that("matrix columns, scaled columns and tibbles are read", {
  data <- tibble::as_tibble(d)
  data$counts <- with(d, cbind(a = c1, b = c2, c = c3))
  data$both <- with(d, cbind(x, z))
  data$w <- scale(d$w)
  expect_like_lm(y ~ both + w, data)
  fit <- quick(counts | trials(n) ~ w, data, family = multinomial())
  expect_equal(rownames(fixef(fit)), c("mub_Intercept", "muc_Intercept", "mub_w", "muc_w"))
})

test_that("groups may be dates, large numbers, or text with spaces and accents", {
  data <- transform(
    d,
    day = as.Date("2020-01-01") + time, code = 100000L * as.integer(factor(g)),
    name = c("Émile b", "Zeta", "alpha", "_x", "ßeta")[1 + seq_along(y) %% 5]
  )
  fit <- quick(y ~ (1 | day) + (1 | code) + (1 | name:h), data)
  expect_equal(estimates(fitted(fit)), call_method(fit, "fitted")$Estimate)
  expect_equal(estimates(fitted(fit))[1:3], call_method(fit, "fitted", newdata = data[1:3, ])$Estimate)
})

test_that("a list of families, and a constant in data2, are read", {
  fit <- quick(bf(y ~ x) + bf(cnt ~ x) + set_rescor(FALSE), family = c(gaussian, poisson))
  expect_equal(fit$formula$forms$cnt$family$family, "poisson")
  expect_true("b_IxMmiddle" %in% variables(quick(y ~ I(x - middle), data2 = list(middle = 3))))
})

test_that("smooths are in mgcv's basis, and a saved fit predicts with them in Python", {
  new <- data.frame(x = c(-4, 0.1, 4), z = c(0, 3, 1), w = 1:3, f = c("water", "ground", "aerial"))
  formulas <- c(ywave ~ s(x, by = f, k = 5) + s(z, bs = "cr", by = w), ywave ~ t2(x, z) + s(w, bs = "ps"))
  for (formula in formulas) {
    fit <- quick(formula)
    expect_equal(predicted_by(in_python(fit), new), estimates(fitted(fit, new)), tolerance = 1e-6)
  }
  expect_s3_class(conditional_smooths(fit, ndraws = 5, resolution = 5), "brms_conditional_effects")
})

test_that("a basis that only mgcv has predicts from R, and is refused by name in Python", {
  fitted_species <- d[d$phylo != "sp03", ]
  fit <- quick(
    ywave ~ s(x, bs = "gp", k = 6) + s(z, bs = "cr", k = 4) + (1 | gr(phylo, cov = A)), fitted_species,
    data2 = list(A = A), knots = list(z = c(-2, 0, 0.3, 2))
  )
  both <- rbind(fitted_species[1:3, ], d[d$phylo == "sp03", ])
  expect_equal(estimates(fitted(fit, both))[1:3], estimates(fitted(fit))[1:3])
  expect_equal(call_method(in_python(fit), "fitted")$Estimate, estimates(fitted(fit)))
  expect_error(predicted_by(in_python(fit), both), "s(x, bs = \"gp\", k = 6) was fitted in a basis", fixed = TRUE)
})

test_that("a product in a smooth is read as mgcv reads it, with a warning", {
  expect_warning(fit <- quick(ywave ~ s(x * f)), "mgcv reads x \\* f")
  expect_true("sds_sx_1" %in% variables(fit))
})

test_that("results follow the data's rows, though brms sorts them under ar()", {
  shuffled <- d[c(61:120, 1:60), ]
  fit <- quick(y ~ s(x, k = 4) + ar(time, g), shuffled)
  expect_equal(log_lik(fit), call_method(fit, "log_lik"), ignore_attr = TRUE)
  expect_equal(suppressWarnings(loo(fit))$pointwise[, 1], suppressWarnings(loo(plain(fit)))$pointwise[, 1], tolerance = 0.05)
})
