//! Declaring a kit once, as both a list of checks and a macro of tests.

/// Fails the check, with a formatted message, unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Failure::new(format!($($message)+)));
        }
    };
}

/// Fails the check unless what was seen equals what was expected. The message names the thing compared.
macro_rules! ensure_eq {
    ($seen:expr, $expected:expr, $($what:tt)+) => {
        match (&$seen, &$expected) {
            (seen, expected) => {
                let is_equal = seen == expected;
                if !is_equal {
                    return Err($crate::Failure::unequal(&format!($($what)+), &seen, &expected));
                }
            }
        }
    };
}

/// Declares a module's `kit()` and its exported test macro. Each check is an `async fn(&Subject) -> Checked` in scope.
///
/// ```text
/// kit! { $ session_log_tests, store::session_log::kit, dyn Store;
///     commit_appends: "A commit's records follow the last, with no gap.",
///     survives_reopening needs reopen: "What was committed is there after a restart.",
/// }
/// ```
macro_rules! kit {
    (
        $d:tt $tests:ident, $($path:ident)::+, $subject:ty;
        $($check:ident $(needs $capability:ident)?: $promise:literal,)+
    ) => {
        /// The kit, for any runner.
        ///
        /// | Check | Needs | Promise |
        /// | --- | --- | --- |
        $(#[doc = concat!("| `", stringify!($check), "` | ", $(stringify!($capability),)? " | ", $promise, " |")])+
        pub fn kit() -> $crate::Kit<$subject> {
            $crate::Kit::new(vec![$(
                $crate::kit::Check {
                    name: stringify!($check),
                    promise: $promise,
                    needs: None$(.or(Some(stringify!($capability))))?,
                    run: |subject: std::sync::Arc<$subject>| Box::pin(async move { $check(&*subject).await }),
                },
            )+])
        }

        #[doc = concat!("Makes a `#[test]` of each check of [its kit](crate", $("::", stringify!($path),)+ ").")]
        ///
        /// It takes an expression that makes a fresh subject and may use `.await`, then optionally
        /// `without: [capability, ..]`. The checks that need those capabilities are listed as ignored.
        ///
        /// The tests are in a module named like the macro, so a later check cannot clash with a name of yours.
        #[macro_export]
        macro_rules! $tests {
            ($d subject:expr $d(, without: [$d($d lacking:ident),* $d(,)?])? $d(,)?) => {
                $crate::__tests! {
                    ($d) $tests, $crate$(::$path)+(), $d subject, [$d($d($d lacking)*)?], $($check $($capability)?,)+
                }
            };
        }
    };
}

/// The part of a kit's test macro that all kits share.
#[doc(hidden)]
#[macro_export]
macro_rules! __tests {
    (($d:tt) $name:ident, $kit:expr, $subject:expr, [$($lacking:ident)*], $($check:ident $($capability:ident)?,)+) => {
        #[cfg(test)]
        fn $name(check: &str) {
            $kit$(.without(stringify!($lacking)))*.test(check, async { ::std::sync::Arc::new($subject) as _ });
        }

        #[cfg(test)]
        mod $name {
            macro_rules! __keelwork_test {
                $(($d check:ident $lacking) => {
                    __keelwork_test!(@ $d check #[ignore = "needs a capability that is declared as lacking"]);
                };)*
                ($d check:ident $d($d capability:ident)?) => { __keelwork_test!(@ $d check); };
                (@ $d check:ident $d(#[$d skip:meta])?) => {
                    #[test]
                    $d(#[$d skip])?
                    fn $d check() {
                        super::$name(stringify!($d check));
                    }
                };
            }
            $(__keelwork_test!($check $($capability)?);)+
        }
    };
}
