package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/internal/platform/sharedtest"
)

func beside(name string) string { return filepath.Join(sharedtest.Root(), "test", "quality", name) }

// interpreter returns a Python that has requirements.txt installed.
var interpreter = sync.OnceValues(func() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	environment := filepath.Join(cache, "souk", "quality-venv")
	python := filepath.Join(environment, "bin", "python")
	steps := [][]string{{python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-r", beside("requirements.txt")}}
	if _, err := os.Stat(filepath.Join(environment, "bin", "pip")); err != nil {
		steps = append([][]string{{"python3", "-m", "venv", environment}}, steps...)
	}
	for _, step := range steps {
		if output, err := exec.Command(step[0], step[1:]...).CombinedOutput(); err != nil {
			return "", fmt.Errorf("prepare Python in %s: %w\n%s", environment, err, output)
		}
	}
	return python, nil
})

// python runs one of this folder's scripts on one core, with JSON in and out.
func python(ctx context.Context, input, output any, script string, args ...string) error {
	program, err := interpreter()
	if err != nil {
		return err
	}
	encoded, err := json.Marshal(input)
	if err != nil {
		return err
	}
	command := exec.CommandContext(ctx, program, append([]string{beside(script)}, args...)...)
	command.Env = append(os.Environ(), "OMP_NUM_THREADS=1", "TOKENIZERS_PARALLELISM=false")
	command.Stdin, command.Stderr = bytes.NewReader(encoded), os.Stderr
	printed, err := command.Output()
	if err != nil {
		return fmt.Errorf("run %s: %w", script, err)
	}
	return json.Unmarshal(printed, output)
}
