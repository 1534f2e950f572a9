//! Drains and restarts, as pods and their budgets meet them.
