// Memory for a zone's table, which workers inherit and configurations hand on.
//
// nginx's own shared zones start at any address, and so cannot have huge pages. With small ones,
// the walk through the page tables takes longer than all the rest of a check.

#include "ngx_http_spile.h"

#define HUGE_PAGE (2 * 1024 * 1024)
// A larger table would hold up the start, and may never be filled.
#define MOST_TO_WARM (1024 * 1024 * 1024)

// Linux's numbers, for C libraries that are older than the kernel.
#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#endif
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

// Returns zeroed memory with one user, or NULL with errno set.
ngx_http_spile_memory_t *
ngx_http_spile_map_memory(size_t len, ngx_log_t *log)
{
    ngx_http_spile_memory_t *memory = ngx_alloc(sizeof *memory, log);

    if (memory == NULL) {
        return NULL;
    }
    u_char *reserved = mmap(NULL, len + HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (reserved == MAP_FAILED) {
        ngx_free(memory);
        return NULL;
    }
    *memory = (ngx_http_spile_memory_t){
        .start = ngx_align_ptr(reserved, HUGE_PAGE),
        .len = len,
        .reserved = reserved,
        .users = 1,
    };
    if (mmap(memory->start, len, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1,
             0)
        == MAP_FAILED)
    {
        ngx_http_spile_release_memory(memory);
        return NULL;
    }
    // These only speed things up, so a kernel before 6.1 may decline.
    if (!ngx_test_config && len >= HUGE_PAGE && len <= MOST_TO_WARM) {
        madvise(memory->start, len, MADV_HUGEPAGE);
        madvise(memory->start, len, MADV_POPULATE_READ);
        madvise(memory->start, len, MADV_COLLAPSE);
    }
    return memory;
}

void
ngx_http_spile_release_memory(ngx_http_spile_memory_t *memory)
{
    if (memory != NULL && --memory->users == 0) {
        munmap(memory->reserved, memory->len + HUGE_PAGE);
        ngx_free(memory);
    }
}
