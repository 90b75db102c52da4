#!/bin/sh
# Prints the linker flags that stamp a build with the version in $1. The Makefile and the Dockerfile both use it.
echo "-s -w -X github.com/holdfast-edge/holdfast/pkg/internal/app/version.release=$1"
