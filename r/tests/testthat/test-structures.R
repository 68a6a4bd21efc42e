set.seed(1)
herd <- data.frame(animal = 99990 + 1:30, dam = c(rep(NA, 10), 99990 + sample(5, 20, TRUE)), sire = c(rep(0, 10), 99995 + sample(5, 20, TRUE)))
records <- transform(d[1:60, c("x", "y")], animal = rep(herd$animal, 2))

# Returns the additive relationships, by the tabular method.
relationships <- function(table) {
  matrix <- diag(nrow(table))
  for (i in 11:nrow(table)) {
    parents <- match(c(table$dam[i], table$sire[i]), table$animal)
    matrix[i, 1:(i - 1)] <- matrix[1:(i - 1), i] <- colMeans(matrix[parents, 1:(i - 1)])
  }
  structure(matrix, dimnames = rep(list(as.character(table$animal)), 2))
}

test_that("a pedigree and a precision are the matrix of relationships", {
  model <- y ~ x + (1 | gr(animal, cov = A))
  wanted <- t(chol(relationships(herd)))
  given <- list(herd, as_pedigree(rev(herd), "animal", "dam", "sire"), as_precision(solve(relationships(herd))))
  for (A in given) expect_equal(standata(quick(model, records, data2 = list(A = A)))$Lcov_1, wanted)
  fit <- quick(model, records[records$animal != 100020, ], data2 = list(A = herd))
  expect_equal(dim(fitted(through_rds(fit), data.frame(x = 0, animal = 100020))), c(1, 4))
})

test_that("car() takes brms's matrix, or a table of neighbours with areas that have no data", {
  areas <- sort(unique(d$g))
  neighbours <- data.frame(one = areas[-1], other = head(areas, -1))
  W <- 1 * (abs(outer(seq_along(areas), seq_along(areas), "-")) == 1)
  dimnames(W) <- list(areas, areas)
  fit <- quick(y ~ x + car(W, gr = g), data2 = list(W = W))
  expect_setequal(rownames(summary(fit)$cor_pars), c("car", "sdcar"))
  expect_match(stancode(fit), "sparse_car")

  fit <- quick(y ~ x + car(W, g, type = "bym2"), d[d$g != areas[2], ], data2 = list(W = neighbours))
  expect_setequal(rownames(summary(fit)$cor_pars), c("rhocar", "sdcar"))
  new <- data.frame(x = 0, g = areas[1:3])
  expect_equal(estimates(fitted(fit, new))[-2], estimates(fitted(fit, new[-2, ])))
  expect_equal(nrow(conditional_effects(fit, resolution = 3)$x), 3)
})

test_that("two trees multiply, beside other terms on the same pairs", {
  fit <- quick(
    y ~ x + (1 | gr(phylo:site, cov = A %x% S)) + (1 | phylo:site) + (1 | gr(phylo, cov = A)),
    data2 = list(A = tree, S = S)
  )
  expect_setequal(names(ranef(fit)), c("phylo", "phylo:site", "phylo:site_A_S"))
  expect_output(print(fit), "A %x% S")
  new <- transform(d[1:2, ], site = rev(site))
  expect_equal(dim(fitted(fit, new, allow_new_levels = TRUE)), c(2, 4))
})

test_that("correlated sampling errors give their own likelihood", {
  fit <- quick(y | se(sei, sigma = TRUE, cluster = g, rho = 0.5) ~ x)
  draw <- as.matrix(fit)[1, ]
  V <- outer(d$sei, d$sei) * (0.5 * outer(d$g, d$g, "==") + diag(0.5, 120))
  precision <- solve(V + diag(draw["sigma"]^2, 120))
  residual <- d$y - draw["b_Intercept"] - draw["b_x"] * d$x
  wanted <- dnorm(drop(precision %*% residual) / diag(precision), sd = diag(precision)^-0.5, log = TRUE)
  expect_equal(drop(log_lik(fit, draw_ids = 1)), wanted)

  data <- transform(d, effect = paste0("e", 1:120))
  dimnames(V) <- list(data$effect, data$effect)
  same <- quick(y | se(sigma = TRUE, cov = V, gr = effect) ~ x, data, data2 = list(V = V))
  expect_equal(fixef(same)[, 1], fixef(fit)[, 1], tolerance = 0.03)
  expect_s3_class(pp_check(same, ndraws = 2), "ggplot")
})

test_that("cbind(successes, failures) is the binomial model with trials()", {
  fit <- quick(cbind(k, n - k) ~ x, family = binomial())
  expect_equal(as.matrix(fit), as.matrix(quick(k | trials(n) ~ x, family = binomial())))
  expect_equal(nrow(predict(fit, d[1:2, ])), 2)
})

test_that("discrete responses may have gaps, which impute() fills", {
  data <- transform(d, ybin = replace(ybin, 1:4, NA), cnt = replace(cnt, 4:6, NA), yord = replace(yord, 7, NA))
  fit <- through_rds(quick(
    bf(ybin | mi() ~ x, family = bernoulli()) + bf(cnt | mi() ~ x, family = poisson()) +
      bf(yord | mi() ~ x, family = cumulative()) + bf(ym | mi() ~ x) + set_rescor(FALSE),
    data
  ))
  expect_equal(nobs(fit), 120)
  expect_output(print(fit), "bernoulli, poisson")
  expect_equal(as.vector(get_y(fit, "ybin")), data$ybin)
  expect_equal(nrow(expect_no_warning(impute(fit))), 8 + sum(is.na(d$ym)))
  expect_s3_class(suppressWarnings(pp_check(fit, resp = "cnt", ndraws = 2)), "ggplot")
  expect_equal(nrow(suppressWarnings(loo(fit, resp = "cnt"))$pointwise), 117)
  expect_equal(nobs(quietly(update(fit, refresh = 0))), 120)
})

test_that("rank = gives the correlations under brms's names", {
  fit <- quick(bf(mvbind(y, y2, ywave) ~ (1 | p | gr(phylo, cov = A, rank = 1))) + set_rescor(FALSE), data2 = list(A = tree))
  expect_equal(dim(VarCorr(fit)$phylo$cor), c(3, 4, 3))
  expect_output(print(fit), "rank = 1.*cor\\(y_Intercept,y2_Intercept\\)")
  expect_error(stancode(fit), "cannot write")
})

test_that("heterogeneity() is the share of variance beyond the sampling errors", {
  fit <- through_rds(quick(y | se(sei) ~ 1 + (1 | g)))
  weights <- d$sei^-2
  typical <- 119 * sum(weights) / (sum(weights)^2 - sum(weights^2))
  variance <- as.matrix(fit, variable = "sd_g__Intercept")^2
  expect_equal(heterogeneity(fit)["total", "Estimate"], mean(variance / (variance + typical)), tolerance = 1e-6)
})

test_that("a moderator's effect is shown where the clusters are also a group", {
  fit <- quick(y | se(sei, sigma = TRUE, cluster = g, rho = 0.5) ~ x + (1 | g))
  shown <- conditional_effects(fit, robust = FALSE)$x
  expect_equal(shown$estimate__, fixef(fit)["Intercept", 1] + fixef(fit)["x", 1] * shown$x)
})

test_that("marginal means are emmeans's", {
  fit <- through_rds(phylo_fit)
  means <- emmeans::emmeans(fit, ~f, at = list(x = 1))
  expect_equal(marginal_means(fit, "f", at = list(x = 1))$Estimate, summary(means, point.est = mean)$emmean)
  expect_equal(marginal_contrasts(fit, "f")$Estimate, summary(pairs(means), point.est = mean)$estimate)
  expect_equal(slopes(fit, "x")$Estimate, fixef(fit)["x", 1], tolerance = 1e-5)
})

test_that("results for the paper come back as R's tables and text", {
  fit <- through_rds(phylo_fit)
  expect_output(print(report(fit)), "|", fixed = TRUE)
  expect_output(print(check_residuals(fit)), "ispersion")
  other <- quietly(update(fit, . ~ . - f, chains = 1, refresh = 0))
  averaged <- average_models(fit, other, weights = c(0.5, 0.5))
  expect_equal(averaged$fixef()["x", "Estimate"], (fixef(fit)["x", 1] + fixef(other)["x", 1]) / 2, tolerance = 0.02)

  chain <- quick(bf(y2 ~ y) + bf(y ~ x) + set_rescor(FALSE))
  indirect <- mean(with(as_draws_df(chain), b_y2_y * b_y_x))
  expect_true(any(abs(paths(chain)$Estimate - indirect) < 1e-10))
  ranking <- quietly(compare_paths(
    list(chain = c(y ~ x, y2 ~ y), fork = c(y ~ x, y2 ~ x)), d,
    terms = "(1 | gr(phylo, cov = A))", data2 = list(A = tree), chains = 1, seed = 1
  ))
  expect_output(print(ranking), "chain")
})
