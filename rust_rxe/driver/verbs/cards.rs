// SPDX-License-Identifier: GPL-2.0

//! The limits of common cards. `Documentation/verbs.md` names the source of each figure.

use crate::abstractions::compat::Parameters;
use crate::driver::prelude::*;
use core::fmt;
use kernel::str::BStr;

/// Leaves our limit as it is.
const AS_OURS: u32 = u32::MAX;

/// Where a card has several figures for one of our limits, this is the lowest.
struct Card {
    name: &'static str,
    max_qp_wr: u32,
    max_srq: u32,
    max_srq_wr: u32,
    max_cqe: u32,
    max_sge: u32,
    max_inline_data: u32,
    max_qp_rd_atom: u32,
}

/// `parameters.c` lists the names too.
const CARDS: [Card; 4] = [
    Card {
        name: "connectx-3",
        max_qp_wr: 16_351,
        max_srq: AS_OURS,
        max_srq_wr: 16_383,
        max_cqe: 4_194_303,
        max_sge: 30,
        max_inline_data: AS_OURS,
        max_qp_rd_atom: 16,
    },
    Card {
        name: "connectx-6",
        max_qp_wr: 32_768,
        max_srq: AS_OURS,
        max_srq_wr: 32_767,
        max_cqe: 4_194_303,
        max_sge: 30,
        max_inline_data: AS_OURS,
        max_qp_rd_atom: 16,
    },
    Card {
        name: "e810",
        max_qp_wr: 4_063,
        max_srq: 0,
        max_srq_wr: 0,
        max_cqe: 1_048_574,
        max_sge: 13,
        max_inline_data: 101,
        max_qp_rd_atom: 127,
    },
    Card {
        name: "ql41000",
        max_qp_wr: 32_767,
        max_srq: AS_OURS,
        max_srq_wr: 32_767,
        max_cqe: 8_388_480,
        max_sge: 4,
        max_inline_data: 256,
        max_qp_rd_atom: 32,
    },
];

struct Names;

impl fmt::Display for Names {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, others @ ..] = &CARDS;
        out.write_str(first.name)?;
        others
            .iter()
            .try_for_each(|card| write!(out, ",{}", card.name))
    }
}

/// Lowers the limits to those of the card that the parameters name, if they name one.
pub(super) fn lower_limits(all: &mut Parameters) -> Result {
    let name = all.card.split(|&byte| byte == 0).next().unwrap_or_default();
    if name.is_empty() {
        return Ok(());
    }
    let Some(card) = CARDS.iter().find(|card| card.name.as_bytes() == name) else {
        let name = BStr::from_bytes(name);
        pr_err!(
            "card={name} is unknown: it must be one of {}\n",
            format_args!("{Names}")
        );
        return Err(EINVAL);
    };
    for (ours, theirs) in [
        (&mut all.max_qp_wr, card.max_qp_wr),
        (&mut all.max_srq, card.max_srq),
        (&mut all.max_srq_wr, card.max_srq_wr),
        (&mut all.max_cqe, card.max_cqe),
        (&mut all.max_sge, card.max_sge),
        (&mut all.max_inline_data, card.max_inline_data),
        (&mut all.max_qp_rd_atom, card.max_qp_rd_atom),
    ] {
        *ours = theirs.min(*ours);
    }
    Ok(())
}
