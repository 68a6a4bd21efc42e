# brms's mock backend shows what brms would be given, and compiles nothing.
left_to_brms <- function(reason, ...) {
  real <- brms::brm
  local_mocked_bindings(
    brm = function(..., empty = FALSE) if (empty) real(..., empty = TRUE) else real(..., backend = "mock", mock_fit = 1, rename = FALSE),
    .package = "brms"
  )
  messages <- capture_messages(fit <- phyloformula::brm(...))
  expect_length(messages, 1)
  expect_match(messages, reason)
  expect_identical(class(fit), "brmsfit")
  fit
}

test_that("a model that we cannot fit goes to brms, with one message that says why", {
  fit <- left_to_brms("frechet", ypos ~ x + (1 | gr(phylo, cov = A)), d, frechet(), data2 = list(A = tree))
  expect_equal(fit$data2$A[rownames(A), rownames(A)], A, tolerance = 1e-6)
  left_to_brms("cosy", y ~ x + cosy(time, g), d)
  left_to_brms("Stan code", y ~ x, d, prior = prior(normal(m, 1)), stanvars = stanvar(2, "m"))
  left_to_brms("meanfield", y ~ x, d, algorithm = "meanfield")
  left_to_brms("cmc", bf(y ~ 0 + f, cmc = FALSE), d)
  left_to_brms("thres", yord | thres(5) ~ x, d, cumulative())
  left_to_brms("'pars'", y ~ x, d, pars = "b")
})

test_that("a model without a posterior stays refused", {
  expect_error(quick(y ~ x + I(2 * x)), "prior", class = "phyloformula_error")
  expect_error(quick(ybin ~ I(ybin + 0), family = bernoulli()), "separat", class = "phyloformula_error")
})

test_that("what brms would refuse too is a plain R error, with our words", {
  error <- expect_error(quick(y ~ (1 | gr(phylo, cov = A)), data2 = list(A = A[-1, -1])), class = "phyloformula_error")
  expect_match(conditionMessage(error), rownames(A)[1])
  expect_no_match(conditionMessage(error), "Traceback|py_last_error|PhyloformulaError")
  expect_error(quick(y ~ absent), "absent")
  expect_error(quick(y ~ x, prior = prior(normal(0, 1), coef = z)), "b_z")
  expect_error(quick(y ~ (1 | gr(phylo, cov = pagel(A))), data2 = list(A = A), prior = prior(normal(0, 1), alpha)), "alpha")
  expect_error(quick(y ~ (1 | gr(phylo, cov = A)), data2 = list(A = "tree.nwk")), "must be a matrix", class = "phyloformula_error")
  expect_error(brm(y ~ x, d, iter = 100, warmup = 200), "warm-up", class = "phyloformula_error")
})

test_that("our warnings are R's", {
  expect_warning(brm(y ~ x, d, chains = 1, iter = 40, refresh = 0), "ESS")
})

test_that("the progress bar shows, Ctrl-C stops the sampler, and the session goes on", {
  skip_on_os("windows")
  log <- tempfile()
  session <- callr::r_bg(function(d) {
    outcome <- tryCatch(
      phyloformula::brm(y ~ x + (x | g), d, family = brms::student(), chains = 1, iter = 4e7, thin = 1e4, warmup = 500),
      interrupt = function(condition) "interrupted"
    )
    c(outcome, class(phyloformula::brm(y ~ x, d, refresh = 0))[1])
  }, list(d), stderr = log)
  on.exit(session$kill())
  has_bar <- function() any(grepl("Sampling.*\\[ +\\] +0%", suppressWarnings(readLines(log))))
  while (session$is_alive() && !has_bar()) Sys.sleep(0.2)
  expect_true(has_bar())
  session$interrupt()
  session$wait(120e3)
  expect_equal(session$get_result(), c("interrupted", "phyloformula_fit"))
})
