/* driver THREADS IN OUT: run the model `net`, of one input and one output, on a file of raw numbers.
 * Its exit status is net_run's. */
#include <stdio.h>
#include <stdlib.h>
#include "net.h"

static char input[NET_INPUT_0_BYTES], output[NET_OUTPUT_0_BYTES];

int main(int count, char **arguments) {
    const void *inputs[] = {input};
    void *outputs[] = {output};
    size_t bytes = net_workspace_bytes();
    char *memory = malloc(bytes + 63);
    FILE *file = count == 4 ? fopen(arguments[2], "rb") : NULL;
    if (!memory || !file || !fread(input, sizeof input, 1, file)) return 100;
    void *workspace = memory + (-(uintptr_t)memory & 63);
    int status = net_run(inputs, outputs, workspace, atoi(arguments[1]));
    file = fopen(arguments[3], "wb");
    return file && fwrite(output, sizeof output, 1, file) && !fclose(file) ? status : 101;
}
