// SPDX-License-Identifier: GPL-2.0
/* Memory. */

#include <linux/hmm.h>
#include <linux/memcontrol.h>
#include <linux/scatterlist.h>
#include <linux/vmalloc.h>

HELPER(struct page *, alloc_pages, gfp_t flags, unsigned int order)
{
	return alloc_pages(flags, order);
}

HELPER(void, get_page, struct page *page)
{
	get_page(page);
}

HELPER(void, put_page, struct page *page)
{
	put_page(page);
}

HELPER(int, page_ref_count, const struct page *page)
{
	return page_ref_count(page);
}

HELPER(bool, page_is_pfmemalloc, const struct page *page)
{
	return page_is_pfmemalloc(page);
}

HELPER(void *, page_address, const struct page *page)
{
	return page_address(page);
}

HELPER(struct page *, virt_to_page, const void *address)
{
	return virt_to_page(address);
}

HELPER(struct page *, hmm_pfn_to_page, unsigned long pfn)
{
	return hmm_pfn_to_page(pfn);
}

HELPER(struct mm_struct *, current_mm, void)
{
	return current->mm;
}

HELPER(struct mem_cgroup *, get_mem_cgroup_from_mm, struct mm_struct *mm)
{
	return get_mem_cgroup_from_mm(mm);
}

HELPER(struct mem_cgroup *, set_active_memcg, struct mem_cgroup *group)
{
	return set_active_memcg(group);
}

HELPER(void, mem_cgroup_put, struct mem_cgroup *group)
{
	mem_cgroup_put(group);
}

HELPER(bool, mmu_interval_read_retry, struct mmu_interval_notifier *notifier,
       unsigned long sequence)
{
	return mmu_interval_read_retry(notifier, sequence);
}

HELPER(void, mmu_interval_set_seq, struct mmu_interval_notifier *notifier, unsigned long sequence)
{
	mmu_interval_set_seq(notifier, sequence);
}

HELPER(bool, mmu_notifier_range_blockable, const struct mmu_notifier_range *range)
{
	return mmu_notifier_range_blockable(range);
}

HELPER(struct scatterlist *, sg_next, struct scatterlist *entry)
{
	return sg_next(entry);
}

HELPER(void *, sg_virt, struct scatterlist *entry)
{
	return sg_virt(entry);
}
