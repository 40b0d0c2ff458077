//! Long work on the outside world that a person can pause, cancel or resume.
