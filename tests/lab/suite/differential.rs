//! `validate` beside real kubelets, on values.
