/* Two models in one program, on Linux. Each check that fails ends it with its line's number. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include "one.h"
#include "two.h"

#define CHECK(holds) do if (!(holds)) _exit(__LINE__); while (0)

/* The linker sends the objects' calls here. */
static int started, allowed = 100;
int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *how, void *(*f)(void *), void *x) {
    if (started == allowed) return 11;
    started++;
    return __real_pthread_create(thread, how, f, x);
}

static float x[ONE_INPUT_0_ELEMENTS], expected[2][ONE_OUTPUT_0_ELEMENTS];

static int run(int model, int threads, float *y) {
    const void *inputs[] = {x};
    void *outputs[] = {y}, *workspace;
    CHECK(!posix_memalign(&workspace, 64, model ? two_workspace_bytes() : one_workspace_bytes()));
    int status = (model ? two_run : one_run)(inputs, outputs, workspace, threads);
    free(workspace);
    return status;
}

static void *repeat(void *number) {
    for (long round = 0; round < 30; round++) {
        float y[ONE_OUTPUT_0_ELEMENTS];
        long model = (round + (long)number) % 2;
        if (round % 10 == 0) usleep(2000); /* so that the workers fall asleep */
        CHECK(run(model, 1 + round % 3, y) == CENOTE_OK && !memcmp(y, expected[model], sizeof y));
    }
    return NULL;
}

int main(void) {
    float y[ONE_OUTPUT_0_ELEMENTS];
    for (int i = 0; i < ONE_INPUT_0_ELEMENTS; i++) x[i] = i % 17 - 8;
    CHECK(!run(0, 1, expected[0]) && !run(1, 1, expected[1]) && started == 0);
    CHECK(memcmp(expected[0], expected[1], sizeof y));

    allowed = 1;
    CHECK(run(0, 3, y) == CENOTE_ERROR_THREADS && run(0, 2, y) == CENOTE_OK);
    allowed = 100;
    CHECK(!run(0, 3, y) && !run(1, 3, y) && !run(1, 1000, y) && started == ONE_MAX_THREADS - 1);

    pthread_t callers[3];
    for (long i = 0; i < 3; i++) CHECK(!__real_pthread_create(callers + i, NULL, repeat, (void *)i));
    int status;
    pid_t child = fork();
    if (!child) { /* it starts workers of its own */
        started = 0;
        repeat(NULL);
        CHECK(started == 2);
        _exit(0);
    }
    for (int i = 0; i < 3; i++) pthread_join(callers[i], NULL);
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status));
    return WEXITSTATUS(status);
}
