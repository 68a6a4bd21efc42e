// A mixed model whose effects u have the block-diagonal precision Q, with one sd for each block.
#include <TMB.hpp>

enum Family { GAUSSIAN, BERNOULLI, POISSON };

template <class Type>
Type objective_function<Type>::operator()() {
  DATA_VECTOR(y);
  DATA_MATRIX(X);
  DATA_SPARSE_MATRIX(Z);
  DATA_SPARSE_MATRIX(Q);
  DATA_IVECTOR(term);
  DATA_INTEGER(family);
  PARAMETER_VECTOR(b);
  PARAMETER_VECTOR(log_sd);
  PARAMETER(log_sigma);
  PARAMETER_VECTOR(u);

  // Q's determinant is a constant, and is left out.
  vector<Type> log_scales = log_sd(term), scales = exp(log_sd), standard = u / vector<Type>(scales(term));
  Type loss = log_scales.sum() + (standard * vector<Type>(Q * standard)).sum() / 2;

  vector<Type> eta = X * b + Z * u;
  Type sigma = exp(log_sigma);
  for (int i = 0; i < y.size(); i++) {
    if (family == GAUSSIAN) loss -= dnorm(y(i), eta(i), sigma, true);
    if (family == BERNOULLI) loss -= y(i) * eta(i) - log(1 + exp(eta(i)));
    if (family == POISSON) loss -= y(i) * eta(i) - exp(eta(i));
  }
  return loss;
}
