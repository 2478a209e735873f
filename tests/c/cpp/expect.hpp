#ifndef EXPECT_HPP
#define EXPECT_HPP

#include <spile.hpp>

#include "../check.h"

using namespace std::chrono_literals;

#define THROWS(cause, part, ...)                                                                   \
    try {                                                                                          \
        static_cast<void>(__VA_ARGS__);                                                            \
        check_that(false, #__VA_ARGS__ " throws", __FILE__, __LINE__);                             \
    } catch (const spile::Error &error) {                                                          \
        EQUAL(error.status(), SPILE_ERROR_##cause);                                                \
        CONTAINS(error.what(), part);                                                              \
    }

#endif
