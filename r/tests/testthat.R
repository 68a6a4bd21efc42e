testthat::test_check("phyloformula")
