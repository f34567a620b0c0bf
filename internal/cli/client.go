package cli

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"path"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"

	"github.com/souk402/souk/internal/platform/apiclient"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/internal/platform/terminal"
)

// clientFlags are shared by the commands that talk to a running service.
type clientFlags struct {
	URL string `env:"SOUK_URL" default:"http://127.0.0.1:8080" help:"The Souk service."`

	outputFlags `embed:""`
}

// Validate is called by kong.
func (f clientFlags) Validate() error {
	if err := f.service().Check(); err != nil {
		return setting.Errorf("--url or SOUK_URL", "%w", err)
	}
	return nil
}

func (f clientFlags) service() apiclient.Service { return apiclient.Service(f.URL) }

// A listingID is typed as itself, or as the address of the listing's page.
type listingID struct{ id uuid.UUID }

// UnmarshalText implements encoding.TextUnmarshaler.
func (l *listingID) UnmarshalText(text []byte) error {
	address, err := url.Parse(strings.TrimSpace(string(text)))
	if err == nil {
		l.id, err = uuid.Parse(path.Base(address.Path))
	}
	if err != nil {
		return errors.New("that is not a listing's id; `souk search` and `souk check URL` show ids")
	}
	return nil
}

type outputFlags struct {
	JSON bool `help:"Print JSON."`
}

func printJSON(v any) error {
	data, err := json.Marshal(v, json.Deterministic(true), jsontext.WithIndent("  "))
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(os.Stdout, "%s\n", terminal.JSON(data))
	return err
}

// printResult prints a value with --json, and otherwise a line of text.
func (f outputFlags) printResult(value any, format string, args ...any) error {
	if f.JSON {
		return printJSON(value)
	}
	_, err := fmt.Println(terminal.Text(fmt.Sprintf(format, args...)))
	return err
}
