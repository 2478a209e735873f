// For each key on standard input, asks a limiter ATTEMPTS times and prints how many were allowed.
// The arguments are STORE RATE BURST ATTEMPTS. client.go and client.py do the same.

#include <spile.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    if (argc != 5) {
        return 2;
    }
    spile_options options = {
        .size = sizeof options,
        .store = argv[1],
        .rate = argv[2],
        .burst = strtoull(argv[3], nullptr, 10),
        .timeout_ns = UINT64_C(60000000000),
    };
    spile_limiter *limiter;
    spile_error error;
    if (spile_limiter_new(&options, &limiter, &error) != SPILE_OK) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    setvbuf(stdout, nullptr, _IOLBF, 0);
    puts("ready");
    for (char key[256]; fgets(key, sizeof key, stdin);) {
        int grants = 0;
        for (int left = atoi(argv[4]); left > 0; left--) {
            bool allowed;
            spile_limiter_allow(limiter, key, strcspn(key, "\n"), &allowed);
            grants += allowed;
        }
        printf("%d\n", grants);
    }
    spile_limiter_free(limiter);
}
