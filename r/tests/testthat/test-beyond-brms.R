test_that("pagel() is shown, has its prior, and is never refitted as Brownian motion", {
  fit <- quick(y ~ x + (1 | gr(phylo, cov = pagel(A))), data2 = list(A = A), prior = prior(beta(20, 20), lambda))
  expect_output(print(fit), "pagel\\(A\\).*lambda_phylo")
  expect_equal(summary(fit)$spec_pars["lambda_phylo", "Estimate"], mean(as.matrix(fit, variable = "lambda_phylo")))
  expect_true("beta(20, 20)" %in% prior_summary(fit)$prior)
  updated <- quietly(update(through_rds(fit), . ~ . - x, refresh = 0))
  expect_equal(sd(as.matrix(updated, variable = "lambda_phylo")), 0.078, tolerance = 0.25)
  expect_error(stancode(fit), "cannot write this model")
  expect_error(update(plain(fit)))
  expect_error(quick(formula(fit), data2 = list(A = A)), "see_summary")
  expect_error(update(fit, algorithm = "meanfield"), "meanfield", class = "phyloformula_error")
})

test_that("two terms on one column are told apart", {
  fit <- quick(y ~ x + (1 | gr(phylo, cov = A)) + (1 | phylo), data2 = list(A = tree))
  expect_named(ranef(fit), c("phylo", "phylo_A"))
  new <- d[1:3, c("x", "phylo")]
  expect_equal(estimates(fitted(fit, new)), estimates(fitted(fit))[1:3])
  phylogenetic <- fitted(fit, new, re_formula = ~ (1 | gr(phylo, cov = A))) - fitted(fit, new, re_formula = NA)
  expect_equal(estimates(phylogenetic), unname(ranef(fit)$phylo_A[new$phylo, 1, 1]))
})

test_that("covariances may read columns that brms does not know of", {
  data <- transform(d, lon = replace(lon, 1, NA))
  expect_warning(fit <- quick(y ~ x + (1 | gr(site, cov = matern(lon, lat))), data), "Rows containing NAs")
  expect_equal(nobs(fit), 119)
  expect_equal(estimates(fitted(fit, d[2:3, ])), estimates(fitted(fit))[1:2])
  expect_equal(nobs(quietly(update(fit, refresh = 0))), 119)
})

test_that("fcor() by label gives the likelihood of related rows, and not the stand-in's", {
  fit <- quick(y ~ x + fcor(A, gr = phylo), species, data2 = list(A = tree))
  draw <- as.matrix(fit)[1, ]
  precision <- solve(draw["sigma"]^2 * A[species$phylo, species$phylo])
  residual <- species$y - draw["b_Intercept"] - draw["b_x"] * species$x
  wanted <- dnorm(drop(precision %*% residual) / diag(precision), sd = diag(precision)^-0.5, log = TRUE)
  expect_equal(drop(log_lik(fit, draw_ids = 1)), unname(wanted), tolerance = 1e-4)
  expect_s3_class(pp_check(fit, ndraws = 2), "ggplot")
  expect_equal(summary(emmeans::emmeans(fit, ~x, at = list(x = 0)), point.est = mean)$emmean, fixef(fit)[1, 1])
  expect_equal(nrow(conditional_effects(fit, resolution = 3)$x), 3)
  expect_error(log_lik(fit, pointwise = TRUE))
  expect_error(log_lik(plain(fit)))
})

test_that("fcor() by position is brms's own model", {
  fit <- quick(y ~ x + fcor(M), species, data2 = list(M = A))
  expect_equal(log_lik(plain(fit), draw_ids = 1:2), call_method(fit, "log_lik")[1:2, ], ignore_attr = TRUE)
})

test_that("a truncated count includes its bound, as in brms's Stan model", {
  fit <- quick(cnt1 | trunc(lb = 1) ~ 1, family = poisson())
  rate <- exp(as.matrix(fit)[1, "b_Intercept"])
  expect_equal(drop(log_lik(fit, draw_ids = 1)), dpois(d$cnt1, rate, log = TRUE) - log1p(-exp(-rate)))
  expect_equal(min(posterior_predict(fit)), 1)
})

test_that("a beta-binomial model needs no package that brms only suggests", {
  fit <- quick(k | trials(n) ~ 1, family = beta_binomial())
  shapes <- with(as_draws_df(fit)[1, ], phi * plogis(c(b_Intercept, -b_Intercept)))
  wanted <- with(d, lchoose(n, k) + lbeta(k + shapes[1], n - k + shapes[2]) - lbeta(shapes[1], shapes[2]))
  expect_equal(drop(log_lik(fit, draw_ids = 1)), wanted)
})

test_that("an exact Gaussian process is predicted from the curve that was sampled", {
  fit <- quick(ywave ~ f + gp(x), d[1:30, ])
  expect_equal(estimates(fitted(fit, d[1:3, ])), call_method(fit, "fitted")$Estimate[1:3])
  expect_equal(nrow(summary(emmeans::emmeans(fit, ~f))), 3)
  expect_equal(nrow(conditional_effects(fit, "x", resolution = 3)$x), 3)
  expect_error(fitted(plain(fit)))
})

test_that("any method is reached in one way, also after readRDS()", {
  fit <- through_rds(phylo_fit)
  shares <- with(as_draws_df(fit), sd_phylo__Intercept^2 / (sd_phylo__Intercept^2 + sigma^2))
  expect_equal(signal(fit, probs = c(0.1, 0.9))["phylo", c("Estimate", "Q10")], data.frame(mean(shares), quantile(shares, 0.1)), ignore_attr = TRUE, tolerance = 1e-6)
  expect_equal(call_method(fit, "fixef"), as.data.frame(fixef(fit)))
  expect_error(call_method(fit, "signl"), "Did you mean 'signal'", class = "phyloformula_error")
  expect_error(signal(fit, wrong = 1), "wrong", class = "phyloformula_error")
  picture <- tempfile(fileext = ".png")
  save_figure(print(plot_tree(fit), dpi = 30), picture, dpi = 30)
  expect_gt(file.size(picture), 1000)
})

test_that("a function that we mask still gets other objects", {
  attach(list(report = function(x, ...) paste("other", x)), name = "package:other", pos = length(search()), warn.conflicts = FALSE)
  on.exit(detach("package:other"))
  expect_equal(report("thing"), "other thing")
})

test_that("bayes_factor() uses our marginal likelihood", {
  data <- species[1:10, ]
  known <- prior(normal(0, 1), b) + prior(constant(1), sigma)
  one <- quietly(brm(y ~ 0 + x, data, prior = known, seed = 1, refresh = 0))
  other <- quietly(brm(y ~ 0 + z, data, prior = known, seed = 1, refresh = 0))
  exact <- function(x) dmulti_normal(data$y, rep(0, 10), diag(10) + tcrossprod(x), log = TRUE)
  expect_equal(bridge_sampler(one)$logml, exact(data$x), tolerance = 0.002)
  expect_lt(abs(bayes_factor(one, other, log = TRUE)$bf - exact(data$x) + exact(data$z)), 0.03)
  expect_equal(sum(post_prob(one, other)), 1)
  expect_error(bridge_sampler(quick(y ~ x)), "flat", class = "phyloformula_error")
})
