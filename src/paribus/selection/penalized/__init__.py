"""The lasso, ridge regression and the elastic net, solved from cross-products."""
