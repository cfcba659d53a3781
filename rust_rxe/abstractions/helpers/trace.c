// SPDX-License-Identifier: GPL-2.0
/* Tracepoints. */

#include "trace.h"

HELPER(void, trace_send, const char *dev, u32 qp, u8 opcode, u32 psn, u32 length)
{
	trace_rust_rxe_send(dev, qp, opcode, psn, length);
}

HELPER(void, trace_resend, const char *dev, u32 qp, u8 opcode, u32 psn, u32 length)
{
	trace_rust_rxe_resend(dev, qp, opcode, psn, length);
}

HELPER(void, trace_receive, const char *dev, u32 qp, u8 opcode, u32 psn, u32 length)
{
	trace_rust_rxe_receive(dev, qp, opcode, psn, length);
}

HELPER(void, trace_drop, const char *dev, const char *reason, u32 packets)
{
	trace_rust_rxe_drop(dev, reason, packets);
}

HELPER(void, trace_complete, const char *dev, u32 qp, u32 opcode, u32 status, u32 length)
{
	trace_rust_rxe_complete(dev, qp, opcode, status, length);
}

HELPER(void, trace_state, const char *dev, u32 qp, u32 from, u32 to)
{
	trace_rust_rxe_state(dev, qp, from, to);
}
