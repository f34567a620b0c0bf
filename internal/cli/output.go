package cli

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/internal/platform/terminal"
)

type outputFlags struct {
	JSON bool `help:"Print JSON."`
}

func printJSON(v any) error {
	data, err := json.Marshal(v, json.Deterministic(true))
	if err != nil {
		return err
	}
	_, err = fmt.Println(terminal.JSON(indented(data)))
	return err
}

// maxIndentedDepth keeps a seller from swelling its answer, since indentation grows with the square of the depth.
const maxIndentedDepth = 32

// indented leaves JSON that is nested too deeply as it is.
func indented(value jsontext.Value) jsontext.Value {
	for tokens := jsontext.NewDecoder(bytes.NewReader(value)); tokens.StackDepth() <= maxIndentedDepth; {
		if _, err := tokens.ReadToken(); err != nil {
			_ = value.Indent(jsontext.WithIndent("  ")) // It has just been encoded.
			break
		}
	}
	return value
}

// printResult prints a value with --json, and otherwise a line of text.
func (f outputFlags) printResult(value any, format string, args ...any) error {
	if f.JSON {
		return printJSON(value)
	}
	_, err := fmt.Println(terminal.Text(fmt.Sprintf(format, args...)))
	return err
}

// tell prints a line on standard error, which leaves standard output to the result.
func tell(line string) { fmt.Fprintln(os.Stderr, terminal.Text(line)) }

// newTable aligns the tab-separated cells that are written to it, once it is flushed.
func newTable(out io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(out, 0, 0, 2, ' ', 0) }

// confirm takes anything but a yes for a no, as it does the end of the input and an interruption.
func confirm(ctx context.Context, answers *bufio.Reader, question string) bool {
	if ctx.Err() != nil {
		return false
	}
	fmt.Fprintf(os.Stderr, "%s [y/N] ", question)
	typed := make(chan string, 1)
	go func() {
		line, err := answers.ReadString('\n')
		if errors.Is(err, io.EOF) {
			fmt.Fprintln(os.Stderr)
		}
		typed <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-typed:
		return answer == "y" || answer == "yes"
	case <-ctx.Done():
		return false
	}
}
