// SPDX-License-Identifier: GPL-2.0
/* The core gives some of its methods no driver data. This adds an attribute for a reply to them. */

#include <rdma/uverbs_ioctl.h>

#define UVERBS_MODULE_NAME rxe
#include <rdma/uverbs_named_ioctl.h>

/* The two before these are the driver data, which the core may yet add. */
enum {
	RXE_CONST_REPLY_ATTRIBUTE = UVERBS_ID_DRIVER_NS_WITH_UHW,
	RXE_CONST_MEMORY_ATTRIBUTE,
};

#define REPLY UVERBS_ATTR_PTR_OUT(RXE_CONST_REPLY_ATTRIBUTE, UVERBS_ATTR_MIN_SIZE(0), UA_OPTIONAL)

ADD_UVERBS_ATTRIBUTES_SIMPLE(query_context, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_CONTEXT, REPLY,
			     UVERBS_ATTR_IDR(RXE_CONST_MEMORY_ATTRIBUTE, UVERBS_OBJECT_DM,
					     UVERBS_ACCESS_READ, UA_OPTIONAL));
ADD_UVERBS_ATTRIBUTES_SIMPLE(alloc_dm, UVERBS_OBJECT_DM, UVERBS_METHOD_DM_ALLOC, REPLY);

HELPER(const struct uapi_definition *, added_attributes, void)
{
	static const struct uapi_definition added[] = {
		UAPI_DEF_CHAIN_OBJ_TREE(UVERBS_OBJECT_DEVICE, &query_context),
		UAPI_DEF_CHAIN_OBJ_TREE(UVERBS_OBJECT_DM, &alloc_dm),
		{},
	};

	return added;
}

HELPER(void *, uverbs_attr_get_obj, const struct uverbs_attr_bundle *bundle, u16 attribute)
{
	return uverbs_attr_get_obj(bundle, attribute);
}
