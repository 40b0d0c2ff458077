//! What is paid in.

use std::{fmt, str::FromStr};

use keelwork_core::{Error, Result};
use stellar_xdr::{self as xdr, AlphaNum4, AlphaNum12, AssetCode4, AssetCode12};

use crate::address;

/// As text it is `XLM` or `CODE:ISSUER`. An issued asset whose code is `XLM` is not the native one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Asset {
    Native,
    Issued { code: String, issuer: [u8; 32] },
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new("stellar.invalid_asset", message)
}

impl Asset {
    pub(crate) fn to_xdr(&self) -> xdr::Asset {
        fn padded<const N: usize>(code: &str) -> [u8; N] {
            std::array::from_fn(|place| code.as_bytes().get(place).copied().unwrap_or(0))
        }
        let Self::Issued { code, issuer } = self else { return xdr::Asset::Native };
        let issuer = address::id_of(*issuer);
        if code.len() <= 4 {
            xdr::Asset::CreditAlphanum4(AlphaNum4 { asset_code: AssetCode4(padded(code)), issuer })
        } else {
            xdr::Asset::CreditAlphanum12(AlphaNum12 { asset_code: AssetCode12(padded(code)), issuer })
        }
    }

    pub(crate) fn from_xdr(asset: &xdr::Asset) -> Result<Self> {
        let (code, issuer) = match asset {
            xdr::Asset::Native => return Ok(Self::Native),
            xdr::Asset::CreditAlphanum4(short) => (&short.asset_code.0[..], &short.issuer),
            xdr::Asset::CreditAlphanum12(long) => (&long.asset_code.0[..], &long.issuer),
        };
        format!("{}:{issuer}", String::from_utf8_lossy(code).trim_end_matches('\0')).parse()
    }
}

impl FromStr for Asset {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text == "XLM" {
            return Ok(Self::Native);
        }
        let (code, issuer) = text.split_once(':').ok_or_else(|| {
            invalid("the asset has no issuer; write `XLM` for lumens, and `CODE:ISSUER` for any other asset")
        })?;
        if !(1..=12).contains(&code.len()) || !code.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return Err(invalid("the asset's code must be 1 to 12 ASCII letters or digits"));
        }
        let issuer = address::account(issuer).map_err(|cause| invalid(format!("the asset's issuer {cause}")))?;
        Ok(Self::Issued { code: code.into(), issuer })
    }
}

impl fmt::Display for Asset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Native => f.write_str("XLM"),
            Self::Issued { code, issuer } => write!(f, "{code}:{}", address::id_of(*issuer)),
        }
    }
}
