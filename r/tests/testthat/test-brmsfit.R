test_that("the fit is a brmsfit with the posterior that brms finds", {
  fit <- brm(y ~ x + (1 | gr(phylo, cov = A)), d, data2 = list(A = A), seed = 1, refresh = 0)
  expect_s3_class(fit, "brmsfit")
  reference <- jsonlite::fromJSON(conformance("models.json"))$posterior[[1]]
  ours <- posterior_summary(fit, variable = reference$variable)
  expect_lt(max(abs(ours[, "Estimate"] - reference$mean) / reference$sd), 0.12)
  expect_lt(max(abs(ours[, "Est.Error"] / reference$sd - 1)), 0.12)
})

test_that("brm() and brm_multiple() have brms's arguments", {
  expect_identical(formals(brm), formals(brms::brm))
  expect_identical(formals(brm_multiple), formals(brms::brm_multiple))
})

test_that("brms's methods work on it", {
  fit <- phylo_fit
  expect_output(print(fit), "gr\\(phylo, cov = A\\).*Data: d \\(Number of observations: 120")
  expect_equal(rownames(fixef(fit)), c("Intercept", "x", "fground", "fwater"))
  expect_equal(dim(coef(fit)$phylo), c(40, 4, 4))
  expect_equal(hypothesis(fit, "x > 0")$hypothesis$Estimate, fixef(fit)["x", 1])
  expect_s3_class(plot(fit, plot = FALSE)[[1]], "bayesplot_grid")
  expect_s3_class(pp_check(fit, ndraws = 3), "ggplot")
  expect_s3_class(suppressWarnings(suppressMessages(pp_check(fit, "loo_pit_qq"))), "ggplot")
  line <- conditional_effects(fit, "x", robust = FALSE)$x
  expect_equal(line$estimate__, fixef(fit)[1, 1] + fixef(fit)["x", 1] * line$x)
  expect_equal(estimates(fitted(fit)), call_method(fit, "fitted")$Estimate)
  expect_equal(standata(fit)$Lcov_1, t(chol(A[sort(rownames(A)), sort(rownames(A))])))
  expect_match(stancode(fit), "Lcov_1")
})

test_that("posterior, bayesplot, emmeans and tidybayes work on it", {
  fit <- phylo_fit
  expect_equal(dim(posterior::as_draws_array(fit, "b_x")), c(1000, 4, 1))
  expect_s3_class(bayesplot::mcmc_nuts_energy(nuts_params(fit)), "ggplot")
  expect_equal(nrow(log_posterior(fit)), 4000)
  means <- summary(emmeans::emmeans(fit, ~f), point.est = mean)
  expect_equal(means$emmean[3] - means$emmean[1], fixef(fit)["fwater", 1])
  effects <- tidybayes::spread_draws(fit, r_phylo[species, term])
  expect_equal(mean(effects$r_phylo[effects$species == "sp07"]), ranef(fit)$phylo["sp07", 1, 1])
  expect_equal(nrow(tidybayes::add_epred_draws(d[1:2, ], fit, ndraws = 5)), 10)
})

test_that("prior_summary() shows the priors that were used", {
  wanted <- validate_prior(prior(normal(0, 1), b), formula(phylo_fit), d, data2 = list(A = A))
  expect_equal(as.data.frame(prior_summary(phylo_fit)), as.data.frame(wanted), ignore_attr = TRUE)

  table <- default_prior(y ~ x + (x | g), d)
  table$prior[table$coef == "x" & table$class == "b"] <- "normal(5, 0.001)"
  table$prior[table$class == "Intercept"] <- ""
  fit <- quick(y ~ x + (x | g), prior = table, sample_prior = "yes")
  expect_equal(fixef(fit)["x", 1], 5, tolerance = 1e-3)
  expect_equal(with(prior_summary(fit), prior[class %in% c("Intercept", "L") & group == ""]), c("", "lkj_corr_cholesky(1)"))
  expect_equal(sd(prior_draws(fit)$b_x), 0.001, tolerance = 0.2)
})

test_that("responses with different rows are cross-validated together, and compared", {
  scored <- function(first, ...) {
    suppressWarnings(loo(quick(bf(first) + bf(y2 | subset(sub) ~ x) + set_rescor(FALSE)), ...))
  }
  elpd <- function(...) scored(y ~ x, ...)$pointwise[, "elpd_loo"]
  expect_equal(elpd(), elpd(resp = "y") + replace(0 * d$x, d$sub, elpd(resp = "y2")), tolerance = 0.01)
  expect_no_warning(loo_compare(scored(y ~ x), scored(y ~ 1)))
  expect_warning(loo_compare(scored(y ~ x), scored(yskew ~ x)), "same y variable")
})

test_that("draws from the prior alone have a summary", {
  fit <- quick(cnt ~ x, family = poisson(), prior = prior(normal(3, 0.1), b), sample_prior = "only")
  expect_equal(summary(fit)$fixed["x", "Estimate"], 3, tolerance = 0.02)
})

test_that("set.seed() and seed = repeat a fit", {
  draws <- function(...) as.matrix(quietly(brm(y ~ x, d, chains = 1, iter = 200, thin = 2, refresh = 0, ...)))
  expect_identical(draws(seed = 3), draws(seed = 3))
  first <- {set.seed(1); draws()}
  expect_identical({set.seed(1); draws()}, first)
  expect_false(identical(draws(), first))
  expect_equal(nrow(first), 50)
})

test_that("file = keeps a fit, and on_change notices changes", {
  file <- tempfile()
  fit <- quick(y ~ x, file = file)
  expect_equal(fixef(brm(y ~ z, d, file = file)), fixef(fit))
  again <- function(...) fixef(quietly(brm(y ~ x, ..., file = file, file_refit = "on_change", chains = 1, refresh = 0)))
  expect_equal(again(d), fixef(fit))
  expect_false(isTRUE(all.equal(again(d[-1, ]), fixef(fit))))
  expect_equal(again(d[-1, ], prior = prior(normal(3, 0.001)))["x", 1], 3, tolerance = 1e-3)
})

test_that("a new session reads the fit with only brms attached, and still gets our methods", {
  path <- tempfile(fileext = ".rds")
  saveRDS(phylo_fit, path, compress = FALSE)
  found <- callr::r(function(path) {
    fit <- readRDS(path)
    list(brms::loo(fit)$estimates, phyloformula::signal(fit))
  }, list(path))
  expect_equal(found, list(loo(phylo_fit)$estimates, signal(phylo_fit)))
})

test_that("update() keeps what is not changed", {
  fit <- quietly(update(phylo_fit, . ~ . - f + z, newdata = d[-1, ], chains = 1, refresh = 0))
  expect_equal(rownames(fixef(fit)), c("Intercept", "x", "z"))
  expect_equal(c(nobs(fit), ndraws(fit)), c(119, 1000))
  expect_equal(fit$phyloformula$related, "phylo")
  expect_equal(with(prior_summary(fit), prior[source == "user"]), "normal(0, 1)")
  fit <- quietly(update(fit, . ~ . - x - z, family = student(), prior = prior(gamma(3, 0.1), nu), refresh = 0))
  expect_equal(with(prior_summary(fit), class[source == "user"]), "nu")
  expect_error(update(fit, . ~ . + w), "New variables found: 'w'")
  expect_error(update(fit, data = d), "newdata")
})

test_that("a model set up with chains = 0 can be updated, or passed as fit =", {
  empty <- brm(y ~ x + (1 | gr(phylo, cov = A)), d, data2 = list(A = tree), prior = prior(normal(2, 0.001)), chains = 0)
  expect_output(print(empty), "does not contain posterior draws")
  expect_equal(fixef(quietly(update(empty, chains = 1, refresh = 0)))["x", 1], 2, tolerance = 1e-3)
  expect_equal(ndraws(quietly(brm(fit = empty, chains = 1, iter = 200, refresh = 0))), 100)
})

test_that("a likelihood that differs from brms's is an error", {
  real <- phyloformula:::family_text
  local_mocked_bindings(family_text = function(...) sub("logit", "probit", real(...)), .package = "phyloformula")
  expect_error(quick(ybin ~ x, family = bernoulli()), "do not read this model alike", class = "phyloformula_error")
})
