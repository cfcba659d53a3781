/* SPDX-License-Identifier: GPL-2.0 */

#undef TRACE_SYSTEM
#define TRACE_SYSTEM rust_rxe

#if !defined(_RUST_RXE_TRACE_H) || defined(TRACE_HEADER_MULTI_READ)
#define _RUST_RXE_TRACE_H

#include <linux/tracepoint.h>

DECLARE_EVENT_CLASS(rust_rxe_packet,
	TP_PROTO(const char *dev, u32 qp, u8 opcode, u32 psn, u32 length),
	TP_ARGS(dev, qp, opcode, psn, length),
	TP_STRUCT__entry(
		__string(dev, dev)
		__field(u32, qp)
		__field(u8, opcode)
		__field(u32, psn)
		__field(u32, length)
	),
	TP_fast_assign(
		__assign_str(dev);
		__entry->qp = qp;
		__entry->opcode = opcode;
		__entry->psn = psn;
		__entry->length = length;
	),
	TP_printk("dev=%s qp=%u opcode=0x%02x psn=%u length=%u", __get_str(dev), __entry->qp,
		  __entry->opcode, __entry->psn, __entry->length)
);

DEFINE_EVENT(rust_rxe_packet, rust_rxe_send,
	TP_PROTO(const char *dev, u32 qp, u8 opcode, u32 psn, u32 length),
	TP_ARGS(dev, qp, opcode, psn, length)
);

DEFINE_EVENT(rust_rxe_packet, rust_rxe_resend,
	TP_PROTO(const char *dev, u32 qp, u8 opcode, u32 psn, u32 length),
	TP_ARGS(dev, qp, opcode, psn, length)
);

DEFINE_EVENT(rust_rxe_packet, rust_rxe_receive,
	TP_PROTO(const char *dev, u32 qp, u8 opcode, u32 psn, u32 length),
	TP_ARGS(dev, qp, opcode, psn, length)
);

TRACE_EVENT(rust_rxe_drop,
	TP_PROTO(const char *dev, const char *reason, u32 packets),
	TP_ARGS(dev, reason, packets),
	TP_STRUCT__entry(
		__string(dev, dev)
		__string(reason, reason)
		__field(u32, packets)
	),
	TP_fast_assign(
		__assign_str(dev);
		__assign_str(reason);
		__entry->packets = packets;
	),
	TP_printk("dev=%s reason=%s packets=%u", __get_str(dev), __get_str(reason),
		  __entry->packets)
);

TRACE_EVENT(rust_rxe_complete,
	TP_PROTO(const char *dev, u32 qp, u32 opcode, u32 status, u32 length),
	TP_ARGS(dev, qp, opcode, status, length),
	TP_STRUCT__entry(
		__string(dev, dev)
		__field(u32, qp)
		__field(u32, opcode)
		__field(u32, status)
		__field(u32, length)
	),
	TP_fast_assign(
		__assign_str(dev);
		__entry->qp = qp;
		__entry->opcode = opcode;
		__entry->status = status;
		__entry->length = length;
	),
	TP_printk("dev=%s qp=%u opcode=%u status=%u length=%u", __get_str(dev), __entry->qp,
		  __entry->opcode, __entry->status, __entry->length)
);

#define show_qp_state(state)							\
	__print_symbolic(state, { 0, "RESET" }, { 1, "INIT" }, { 2, "RTR" },	\
			 { 3, "RTS" }, { 4, "SQD" }, { 5, "SQE" }, { 6, "ERR" })

TRACE_EVENT(rust_rxe_state,
	TP_PROTO(const char *dev, u32 qp, u32 from, u32 to),
	TP_ARGS(dev, qp, from, to),
	TP_STRUCT__entry(
		__string(dev, dev)
		__field(u32, qp)
		__field(u32, from)
		__field(u32, to)
	),
	TP_fast_assign(
		__assign_str(dev);
		__entry->qp = qp;
		__entry->from = from;
		__entry->to = to;
	),
	TP_printk("dev=%s qp=%u from=%s to=%s", __get_str(dev), __entry->qp,
		  show_qp_state(__entry->from), show_qp_state(__entry->to))
);

#endif

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH .
#define TRACE_INCLUDE_FILE trace
#include <trace/define_trace.h>
