/* Classify a photo with MobileNetV3, in a program that needs no Python.
 *
 *     cenote export mobilenet_v3_small -o out/mobilenet
 *     cc -I out examples/classify.c out/mobilenet.o -pthread -o classify
 *     ./classify photo.ppm        # a binary PPM of 224 x 224 pixels
 */
#include <stdio.h>
#include <stdlib.h>
#include "mobilenet.h"

static const float mean[3] = {0.485f, 0.456f, 0.406f}, deviation[3] = {0.229f, 0.224f, 0.225f};
static unsigned char pixels[MOBILENET_INPUT_0_ELEMENTS];
static float input[MOBILENET_INPUT_0_ELEMENTS], logits[MOBILENET_OUTPUT_0_ELEMENTS];

int main(int count, char **arguments) {
    FILE *file = count == 2 ? fopen(arguments[1], "rb") : NULL;
    int width, height, most, best = 0;
    if (!file || fscanf(file, "P6 %9d %9d %9d%*c", &width, &height, &most) != 3 || width != 224 ||
        height != 224 || most != 255 || !fread(pixels, sizeof pixels, 1, file)) {
        fprintf(stderr, "usage: classify PHOTO.ppm, with 224 x 224 pixels of 8 bits a colour\n");
        return 2;
    }
    for (int i = 0; i < MOBILENET_INPUT_0_ELEMENTS; i++)
        input[i] = (pixels[i] / 255.0f - mean[i % 3]) / deviation[i % 3];

    const void *inputs[] = {input};
    void *outputs[] = {logits};
    char *memory = malloc(mobilenet_workspace_bytes() + 63);
    void *workspace = memory ? memory + (-(uintptr_t)memory & 63) : NULL;
    int status = mobilenet_run(inputs, outputs, workspace, 1);
    if (status != CENOTE_OK) {
        fprintf(stderr, "mobilenet_run gave error %d, which mobilenet.h explains\n", status);
        return 1;
    }
    for (int i = 1; i < MOBILENET_OUTPUT_0_ELEMENTS; i++)
        if (logits[i] > logits[best]) best = i;
    printf("ImageNet class %d\n", best);
    free(memory);
    return 0;
}
